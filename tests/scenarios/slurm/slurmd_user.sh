#!/bin/bash
# Where slurmd is not root, Prolog and Epilog stand aside and TaskProlog does the work.
# rig: -g named -n 1 -s alice -c Prolog=@GPULOCK@ -c TaskProlog=@GPULOCK@ -c Epilog=@GPULOCK@ -c PrologFlags=Alloc
. "$(dirname "$0")/common.sh"
use_cards

start one --gres=cards:3 >/dev/null
start two --gres=cards:1 >/dev/null
expect '3 1 0,1,2,3' "$(count "$(seen one)") $(count "$(seen two)") $(held --node n1)"
expect_apart "$(seen one)" "$(seen two)"
finish_all
expect_clean_end
expect_match 'advice +slurmd runs as alice' "$(gpulock doctor --node n1 || true)"
