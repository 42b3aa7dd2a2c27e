#!/bin/bash
# Confinement adds less than 10% to the prolog. Jobs with and without it take turns, and their medians are compared.
# The GPUs are made up, since a run of the probe would hide the cost.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/cell.sh"
install /dev/stdin /srv/timed <<END
#!/bin/bash
began=\${EPOCHREALTIME/./}
$GPULOCK prolog || exit
echo \$((\${EPOCHREALTIME/./} - began)) >>$shared/\$JOB_NAME.times
END
set_queue prolog root@/srv/timed
set_queue epilog "root@$GPULOCK epilog"
for _ in {1..31}; do
    for setting in true false; do
        configure "confine = $setting" 'simulate = 4'
        as-user alice qsub -sync y -N $setting -q all.q@node1 -l gpu=1 -b y -shell n true >/dev/null
    done
done
median() { sort -n "$shared/$1.times" | sed -n 16p; }
echo "The prolog takes $(median true) microseconds with confinement, and $(median false) without."
(($(median true) * 10 < $(median false) * 11))
