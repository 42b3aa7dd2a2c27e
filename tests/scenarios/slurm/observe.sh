#!/bin/bash
# With `observe`, the hooks log what they would do, and neither jobs nor the node notice.
# rig: -g named -n 1 -c Prolog=@GPULOCK@ -c TaskProlog=@GPULOCK@ -c Epilog=@GPULOCK@ -c PrologFlags=Alloc
. "$(dirname "$0")/common.sh"
use_cards 'observe = true'
untouched() { expect 'unset unset' "$(seen "$1") $(seen "$1" GPULOCK_HOLD)"; }

submit alice --gres=cards:3 --wrap "srun --gres=cards:1 $shared/hold step" >/dev/null
untouched step
expect_nothing held --node n1
finish step
expect_clean_end
expect_match '"user":"alice"' "$(cat /var/log/gpulock/*)"

# Too few GPUs and a mistake in the settings would each drain the node.
for settings in 'exclude = [0]' 'colour = "blue"'; do
    use_cards 'observe = true' "$settings"
    name=${settings%% *}
    job=$(start "$name" --gres=cards:4)
    untouched "$name"
    expect_match 'out of service' "$(gpulock --node n1 health-check 2>&1)"
    expect 'RUNNING (null) ' "$(state "$job") $(comment "$job") $(reason)"
    finish "$name"
done
use_cards
expect_clean_end
