# Usage: sh mpi-rank.sh PROGRAM [ARGUMENT...], in every task of a gang that has credentials and ships mpi-launch.sh too.
#
# Open MPI's mpirun would start a daemon on each host through ssh. Here the cell has started the tasks already, so task 0
# runs mpirun, and each of the others waits to be told its daemon's command. All output is in the log of task 0.

: "${BORG_RANK:?the job needs gang = True}" "${BORG_CONFIG:?the job needs credentials = True}"

if [ "$BORG_RANK" != 0 ]; then
    until [ -e daemon.sh ]; do sleep 0.1; done
    exec sh daemon.sh
fi

# Open MPI passes over loopback, which is all that a cell on one computer may have.
case $BORG_LEADER_HOST in 127.* | ::1 | localhost) export OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo ;; esac
export SHELL=/bin/sh # A task's user is in no passwd file.

# The host "task3" is no name to look up: it stands for task 3.
exec mpirun.openmpi -n "$BORG_REPLICAS" --host "$(echo localhost $(seq -f task%g $((BORG_REPLICAS - 1))) | tr ' ' ,)" \
    --mca plm_rsh_agent "sh mpi-launch.sh" --mca plm_rsh_no_tree_spawn 1 --mca if_base_do_not_resolve 1 \
    --leave-session-attached --bind-to none --wdir . "$@"
