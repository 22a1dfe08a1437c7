# Every task sources this first. It sets the address that Spark binds, and where the master is.
domain="${BORG_JOB%/*}.$CELL.borg"

# A name resolves only once its task is running.
resolve() {
    until getent ahosts "$1" >address; do sleep 0.2; done
    awk 'NR == 1 { print $1 }' address
}

export SPARK_LOCAL_IP="$(resolve "$BORG_TASK_INDEX.${BORG_JOB#*/}.$domain")"
export SPARK_LOCAL_DIRS="$TMPDIR"
export JAVA_TOOL_OPTIONS="-Djava.io.tmpdir=$TMPDIR"

# Hadoop fails unless the user is in a passwd file, and a task's is in none.
echo "$USER:x:$(id -u):$(id -g)::$HOME:/bin/sh" >passwd
echo "$USER:x:$(id -g):" >group
export LD_PRELOAD="$PREFIX/lib/libnss_wrapper.so" NSS_WRAPPER_PASSWD="$PWD/passwd" NSS_WRAPPER_GROUP="$PWD/group"

resolve "spark-master.$domain" >/dev/null
MASTER="spark://spark-master.$domain:7077"
