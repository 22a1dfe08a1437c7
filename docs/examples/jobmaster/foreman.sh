# The foreman keeps no state. What it has done so far is in the cell, where a new foreman finds it.
set -eu

workers() { borgcfg get tasks workers | awk '$2 == "running" { printf " %s", $1 }'; }

# An unchanged file changes nothing, so workers that are there go on running.
borgcfg up jobmaster/workers.borg
if [ -n "$(workers)" ]; then
	echo "found:$(workers)"
else
	borgcfg scale workers 4
	borgcfg wait workers
	echo "hired:$(workers)"
	# A real master would choose the workers that are idle.
	borgcfg scale workers --remove 1
	echo "kept:$(workers)"
fi
exec sleep 86400
