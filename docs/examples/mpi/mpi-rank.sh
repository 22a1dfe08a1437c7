# Usage: sh mpi-rank.sh PROGRAM [ARGUMENT...], in every task of a gang that has a port called mpi.
#
# MPICH's mpiexec would start a proxy on each host through ssh. Here the cell has started the tasks already,
# so task 0 runs mpiexec with no launcher, and every task runs its own proxy. All output is in the log of task 0.

# The proxy gives up at once if mpiexec is not listening yet.
proxy() {
    until hydra_pmi_proxy --control-port "$BORG_LEADER_HOST:$BORG_LEADER_PORT_MPI" --proxy-id "$BORG_RANK" \
        --rmk user --launcher manual --demux poll --pgid 0 --retries 0 --usize -2 2>proxy.log; do
        if ! grep -q 'unable to connect to server' proxy.log; then
            cat proxy.log >&2
            return 1
        fi
        sleep 0.1
    done
}

if [ "$BORG_RANK" != 0 ]; then
    proxy
    exit
fi

proxy &
# A name for each task, since mpiexec expects one proxy for each name. With -genvnone each rank keeps its task's variables.
export MPIEXEC_PORT_RANGE="$BORG_PORT_MPI:$BORG_PORT_MPI"
exec mpiexec.mpich -launcher manual -localhost "$BORG_LEADER_HOST" -genvnone -wdir . \
    -hosts "$(seq -s , -f task%g "$BORG_REPLICAS")" -n "$BORG_REPLICAS" "$@"
