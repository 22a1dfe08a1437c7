# Usage: sh mpi-launch.sh taskINDEX COMMAND... This is what mpirun calls in place of ssh.
#
# It only hands the command over. The task runs it, so nothing that befalls a master disturbs the ranks.

task="$BORG_JOB/${1#task}"
shift
# The task may not have started yet. If it never does, the whole gang is stopped.
until borgcfg exec "$task" -- sh -c 'printf "%s\n" "$0" >daemon.new && mv daemon.new daemon.sh' "$*" </dev/null; do
    sleep 0.2
done
