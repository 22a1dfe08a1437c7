# Every task sources this first. It sets the address that Spark binds, and where the master is.
domain="${BORG_JOB%/*}.$CELL.borg"

# A name resolves only once its task is running.
resolve() {
    until getent ahosts "$1" >address; do sleep 0.2; done
    awk 'NR == 1 { print $1 }' address
}

export SPARK_LOCAL_IP="$(resolve "$BORG_TASK_INDEX.${BORG_JOB#*/}.$domain")"
export SPARK_LOCAL_DIRS="$TMPDIR"
# The task's user is in no passwd file, where Java and Hadoop would look for its name and home.
export HADOOP_USER_NAME="$USER" SPARK_USER="$USER"
export JAVA_TOOL_OPTIONS="-Duser.home=$HOME -Duser.name=$USER -Djava.io.tmpdir=$TMPDIR"

resolve "spark-master.$domain" >/dev/null
MASTER="spark://spark-master.$domain:7077"
