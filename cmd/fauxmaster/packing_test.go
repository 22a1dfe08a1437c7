package main

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"borgcell/cmd/internal/exit"
)

// runPacking runs a command line in a folder that has the files.
func runPacking(t *testing.T, files map[string]string, line string) (string, error) {
	t.Chdir(t.TempDir())
	for name, text := range files {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	var out strings.Builder
	root := &cobra.Command{SilenceErrors: true, SilenceUsage: true}
	root.AddCommand(fillCommand(), compactCommand(), replayCommand())
	root.SetOut(&out)
	root.SetArgs(strings.Fields(line))
	err := root.Execute()
	return out.String(), err
}

type figures map[string]float64

func measure(t *testing.T, files map[string]string, line string) (got figures) {
	t.Helper()
	out, err := runPacking(t, files, line+" -o json")
	if err == nil {
		err = json.Unmarshal([]byte(out), &got)
	}
	if err != nil {
		t.Fatalf("%s: %v", line, err)
	}
	return got
}

func wantFigures(t *testing.T, files map[string]string, line string, want figures) {
	t.Helper()
	got := measure(t, files, line)
	for name, value := range want {
		if figure, ok := got[name]; !ok || math.Abs(figure-value) > 1e-9 {
			t.Errorf("%s: %s is not %v in %v", line, name, value, got)
		}
	}
}

const nodes = "sn,cpu_milli,memory_mib,gpu,model\na,8000,8192,2,T4\nb,8000,8192,2,G2\n"

func TestFillCountsTheGPUsOfThePodsThatFit(t *testing.T) {
	for pods, want := range map[string]float64{
		"p,1000,0,1,500\n":                     100,
		"p,1000,1024,1,600\n":                  60,
		"p,5000,1024,1,1000\n":                 50,
		"p,1000,1024,2,1000,T4|T4,LS,x,0,9,\n": 50,
	} {
		for _, policy := range []string{"default", "best-fit", "least-allocated", "random"} {
			wantFigures(t, map[string]string{"nodes": nodes, "pods": pods}, "fill --trace openb:nodes,pods --seeds 2 --policy "+policy, figures{"gpu_allocation": want, "seeds": 2})
		}
	}
}

func TestFillStrandsLessThanTheBaselines(t *testing.T) {
	files := map[string]string{
		"nodes": strings.Repeat("n,96000,400000,8,G2\nn,64000,260000,2,P100\n", 20),
		"pods":  strings.Repeat("p,12000,40000,1,1000\np,3000,6000,1,810\np,8000,30000,1,470\np,4000,20000,1,320\np,16000,50000,0,0\n", 10) + "p,88000,320000,8,1000\n",
	}
	const line = "fill --trace openb:nodes,pods --seeds 3"
	own := measure(t, files, line)["gpu_allocation"]
	if again := measure(t, files, line)["gpu_allocation"]; again != own {
		t.Errorf("the same seeds gave %v and %v", own, again)
	}
	for _, policy := range []string{"best-fit", "least-allocated", "random"} {
		if other := measure(t, files, line+" --policy "+policy)["gpu_allocation"]; other >= own {
			t.Errorf("%s allocates %v, and the default %v", policy, other, own)
		}
	}
}

func googleMachines(count int) (rows string) {
	for i := range count {
		rows += fmt.Sprintf("0,%d,0,x,0.5,0.5\n", i)
	}
	return rows + "0,blank,0,x,,\n2000000000000,late,0,x,1,1\n"
}

// googleTasks writes one event for each of a job's tasks, at a time that is in seconds.
func googleTasks(at, job, tasks, event, priority int, cpu float64, apart int) (rows string) {
	for index := range tasks {
		rows += fmt.Sprintf("%d,,%d,%d,,%d,user%d,0,%d,%v,0.01,0,%d\n", at*1e6, job, index, event, job, priority, cpu, apart)
	}
	return rows
}

func TestCompactFindsTheFewestMachines(t *testing.T) {
	later := googleTasks(700, 9, 5, 1, 0, 0.5, 0)
	for tasks, want := range map[string]figures{
		googleTasks(0, 1, 8, 1, 9, 0.375, 0) + googleTasks(0, 2, 8, 1, 2, 0.125, 0): {"machines": 8, "bound": 8, "tasks": 16, "original": 20},
		googleTasks(0, 1, 10, 1, 2, 0.3, 0):                                         {"machines": 10, "bound": 6, "pending_cpu": 0},
		googleTasks(0, 1, 13, 1, 0, 0.01, 1):                                        {"machines": 13, "bound": 1},
		// One task in 500 may stay pending.
		googleTasks(0, 1, 500, 1, 0, 0.001, 0) + googleTasks(0, 2, 1, 1, 0, 0.6, 0): {"machines": 11, "bound": 11, "pending_cpu": 0.6 / 1.1},
	} {
		for _, policy := range []string{"default", "best-fit"} {
			wantFigures(t, map[string]string{"m": googleMachines(20), "t": tasks + later}, "compact --trace google2011:m,t --seeds 2 --policy "+policy, want)
		}
	}
}

func swfJob(submitted, ran, width, asked int) string {
	return fmt.Sprintf(" 1 %d -1 %d %d -1 -1 %[3]d %d -1 1 1 1 -1 -1 -1 -1 -1\n", submitted, ran, width, asked)
}

func TestReplayOfAParallelLogBackfills(t *testing.T) {
	// The third job would delay the second, and the fourth would not. The last two never ran, and never can.
	files := map[string]string{"log": "; Note: a \"log\", made up\n; MaxProcs: 4\n" +
		swfJob(0, 1000, 3, 1000) + swfJob(100, 50, 4, 50) + swfJob(200, 2000, 1, 2000) + swfJob(300, 5, 1, 100) + swfJob(400, -1, 1, 10) + swfJob(500, 10, 5, 10)}
	for _, policy := range []string{"default", "easy"} {
		wantFigures(t, files, "replay --trace swf:log --policy "+policy, figures{
			"jobs": 5, "never_started": 1, "longest_wait": 900, "mean_wait": (900 + 850) / 4.0, "mean_bounded_slowdown": (1 + 950/50.0 + 2850/2000.0 + 1) / 4,
		})
	}
	wantFigures(t, files, "replay --trace swf:log --policy best-fit", figures{"longest_wait": 2100})
}

func TestReplayOfABorgCellEvictsBatchForProduction(t *testing.T) {
	files := map[string]string{
		"m": googleMachines(2),
		"t": googleTasks(0, 1, 2, 1, 2, 0.5, 0) + googleTasks(700, 2, 1, 0, 9, 0.5, 0) + googleTasks(710, 2, 1, 1, 9, 0.5, 0) +
			googleTasks(760, 2, 1, 4, 9, 0.5, 0) + googleTasks(1600, 1, 2, 4, 2, 0.5, 0),
	}
	// The service's end makes room for the last job, which may evict nothing.
	ends := map[string]string{"m": googleMachines(1), "t": googleTasks(0, 1, 1, 1, 9, 0.5, 0) + googleTasks(650, 2, 1, 1, 0, 0.5, 0) + googleTasks(700, 1, 1, 5, 9, 0.5, 0)}
	wantFigures(t, ends, "replay --trace google2011:m,t", figures{"never_started": 0, "longest_wait": 50})
	wantFigures(t, files, "replay --trace google2011:m,t", figures{"jobs": 2, "tasks": 3, "evictions": 1, "longest_wait": 0, "utilization": 1})
	wantFigures(t, files, "replay --trace google2011:m,t --policy best-fit", figures{"evictions": 0, "longest_wait": 900})
}

func TestPackingSaysWhatIsWrongWithItsInput(t *testing.T) {
	files := map[string]string{
		"nodes": nodes, "cpus": "a,1,1,0,\n", "pods": "p,1,1,1,1000\n", "idle": "p,1,1,0,0\n", "split": "p,1,1,1,1000\np,1,1,2,500\n", "huge": "p,1,1,65,1000\n",
		"m": googleMachines(2), "t": googleTasks(0, 1, 3, 1, 0, 0.5, 0), "late": googleTasks(700, 1, 1, 1, 0, 0.5, 0), "unrun": swfJob(0, 0, 1, 1),
	}
	for line, want := range map[string]struct {
		code int
		text string
	}{
		"fill --trace openb:nodes": {exit.Usage, "openb:NODES,PODS"},
		"compact --trace swf:log":  {exit.Usage, "google2011:MACHINES,TASKS"},
		"replay":                   {exit.Usage, "swf:FILE or google2011"},
		"fill --trace openb:nodes,pods --policy easy": {exit.Usage, "best-fit, default, least-allocated, random"},
		"fill --trace openb:nodes,pods --seeds 0":     {exit.Usage, "--seeds"},
		"replay --trace google2011:m,t --policy easy": {exit.Usage, "how long jobs may run"},
		"fill --trace openb:nodes,missing":            {exit.Failed, "missing"},
		"fill --trace openb:pods,nodes":               {exit.Failed, "nodes: line 1"},
		"fill --trace openb:cpus,pods":                {exit.Failed, "no node has a GPU"},
		"fill --trace openb:nodes,idle":               {exit.Failed, "no pod asks for a GPU"},
		"fill --trace openb:nodes,split":              {exit.Failed, "split: line 2: gpu_milli"},
		"fill --trace openb:nodes,huge":               {exit.Failed, "over the limit"},
		"compact --trace google2011:m,t":              {exit.Failed, "even on all 2 machines"},
		"compact --trace google2011:m,late":           {exit.Failed, "no task was running"},
		"replay --trace swf:pods":                     {exit.Failed, "expected 18 columns"},
		"replay --trace swf:unrun":                    {exit.Failed, "no job in the trace ever ran"},
	} {
		if _, err := runPacking(t, files, line); exit.Code(err) != want.code || !strings.Contains(err.Error(), want.text) {
			t.Errorf("%q gave %v, want %q", line, err, want.text)
		}
	}
}
