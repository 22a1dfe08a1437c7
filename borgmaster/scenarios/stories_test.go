package scenarios

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/cell/jobfile"
	"borgcell/constraints"
	"borgcell/schedulers"
	"borgcell/state"
)

func TestStories(t *testing.T) {
	datadriven.Walk(t, "stories", func(t *testing.T, path string) {
		w := newWorld(t, schedulers.Service, schedulers.Batch)
		datadriven.RunTest(t, path, func(t *testing.T, data *datadriven.TestData) string {
			s := &step{world: w, t: t, data: data, options: map[string]string{}}
			for _, arg := range data.CmdArgs {
				if len(arg.Vals) == 0 {
					s.words = append(s.words, arg.Key)
				} else {
					s.options[arg.Key] = strings.Join(arg.Vals, ",")
				}
			}
			if err := s.run(); err != nil {
				s.say("%s: %s", status.Code(err), status.Convert(err).Message())
			}
			if !w.reload().Equal(w.cell) {
				t.Fatal("the reloaded cell differs from the live one")
			}
			return s.out.String()
		})
	})
}

// step is one command of a story.
type step struct {
	*world
	t       *testing.T
	data    *datadriven.TestData
	words   []string
	options map[string]string
	out     strings.Builder
}

func (s *step) say(format string, args ...any) { fmt.Fprintf(&s.out, format+"\n", args...) }

func option[T any](s *step, name, fallback string, parse func(string) (T, error)) T {
	value, err := parse(cmp.Or(s.options[name], fallback))
	if err != nil {
		s.data.Fatalf(s.t, "%s: %v", name, err)
	}
	return value
}

func (s *step) actor() string { return cmp.Or(s.options["as"], admin) }

func (s *step) name(text string) cell.Name {
	return option(s, "", text, func(text string) (cell.Name, error) { return cell.ParseName(text, s.actor()) })
}

func (s *step) run() error {
	switch s.data.Cmd {
	case "machine":
		return s.machines()
	case "unreachable":
		for _, name := range s.words {
			s.must(func(tx *state.Tx) { tx.Missed(tx.Machine(name), "no answer") })
		}
	case "machines":
		for m := range s.cell.Machines() {
			machine := views.Machine(m, nil)
			s.say("%s", strings.Join(append([]string{machine.Name, machine.State}, machine.Notes...), " "))
		}
	case "admission":
		return s.cell.CheckAdmission(identity.Identity{Kind: identity.Machine, Name: s.words[0], KeyID: cmp.Or(s.options["key"], "key")}, "", s.now)
	case "takeover":
		s.cell = s.reload()
		for i, policy := range []schedulers.Policy{schedulers.Service, schedulers.Batch} {
			s.workers[i] = &worker{Scheduler: schedulers.New(policy, s.reload(), 0), seen: len(s.feed)}
		}
		s.now = s.now.Add(option(s, "after", "0", cell.ParseDuration))
		s.must((*state.Tx).ExtendDeadlines)
	case "backup", "restore", "survey", "unknown", "stop-unknown", "end-unknown", "events":
		return s.restoring()
	case "clock", "trigger", "finish", "firings":
		return s.cron()
	case "pause", "resume", "promote", "restart", "rollback", "versions", "packages", "rollout", "roll", "replace", "move", "keep":
		return s.rolling()
	case "drain", "undrain", "waits", "live":
		return s.maintain()
	case "secret", "secrets", "stock", "volumes", "delete-volume", "overgrown", "load", "ids":
		return s.storing()
	case "claim", "offers", "remove", "indexes":
		return s.outside()
	case "succeed", "start", "queues":
		s.queueing()
	case "history":
		s.listHistory()
	case "status":
		s.sayHealth()
	case "rerun":
		return s.rerun()
	case "collect":
		s.collect()
	case "forget":
		return s.do(s.actor(), func(tx *state.Tx) error {
			_, err := tx.Forget(s.words[0])
			return err
		})
	case "up":
		return s.up()
	case "down":
		return s.do(s.actor(), func(tx *state.Tx) error { return tx.Stop(s.name(s.words[0]).JobName()) })
	case "scale":
		reply := &api.ScaleReply{}
		return s.do(s.actor(), func(tx *state.Tx) error {
			defer func() { s.say("from %d", reply.Before) }()
			return tx.Once(s.options["id"], reply, func() (err error) {
				reply.Before, err = tx.Scale(s.name(s.words[0]).JobName(), uint32(option(s, "to", "", strconv.Atoi)))
				return err
			})
		})
	case "quota", "team", "pool", "user":
		return s.do(admin, s.administer)
	case "reclaim", "stale":
		amount := &cell.Resources{CpuMillis: option(s, "cpu", "0", cell.ParseCPU), RamBytes: option(s, "ram", "0", cell.ParseSize)}
		if s.data.Cmd == "stale" {
			amount = nil
		}
		s.must(func(tx *state.Tx) { tx.Reclaim(tx.Machine(s.words[0]), amount) })
	case "quotas":
		for _, key := range s.cell.Accounts() {
			if quota := views.Quota(s.cell, key, s.now); quota.Used.Amount() != (cell.Amount{}) {
				s.say("%s %s %s: %s", quota.Owner, quota.Band, quota.State, quota.Used.Amount())
			}
		}
	case "holds":
		for _, job := range s.jobs() {
			for _, hold := range job.Holds() {
				s.say("%s holds room for %d on %s", job.Name, hold.Tasks, hold.Machine)
			}
		}
	case "unhealthy", "healthy", "late-report", "fail-check":
		s.health()
	case "exit", "crash":
		s.exit()
	case "advance":
		s.advance(option(s, "", s.words[0], cell.ParseDuration))
		s.words = s.words[1:]
		s.listTasks()
	case "schedule":
		s.schedule()
		s.listTasks()
	case "settle":
		s.settle()
		s.listTasks()
	case "tasks":
		s.listTasks()
	case "jobs":
		s.listJobs()
	case "where":
		s.where()
	case "why", "outlook":
		why := schedulers.Explain(s.cell, s.cell.JobNamed(s.name(s.words[0]).JobName()), s.now)
		if s.say("%s", why.Summary); s.data.Cmd == "outlook" {
			break
		}
		for _, cause := range why.Causes {
			s.say("  %s: %s", cause.Cause, cause.Sentence)
		}
		for _, sentence := range slices.Concat([]string{why.Nearest}, why.Behind, why.Held, why.Remedies) {
			if sentence != "" {
				s.say("%s", sentence)
			}
		}
	default:
		s.data.Fatalf(s.t, "unknown command")
	}
	return nil
}

// machines enrols each named machine, or changes it. Options that it does not know are attributes.
func (s *step) machines() error {
	info := &cell.MachineInfo{
		Capacity: &cell.Resources{CpuMillis: option(s, "cpu", "4", cell.ParseCPU), RamBytes: option(s, "ram", "8G", cell.ParseSize), GpuMillis: option(s, "gpu", "0", cell.ParseCPU)},
		Pool:     s.options["pool"], GpuModel: s.options["model"], Ephemeral: s.options["ephemeral"] != "",
		Condition: strings.ReplaceAll(s.options["condition"], "_", " "), SoleOwner: s.options["owner"],
		Runtime: s.options["runtime"], Arch: "amd64", PortLow: 20000, PortHigh: 19999 + uint32(option(s, "ports", "1000", strconv.Atoi)), Attrs: maps.Clone(s.options),
		AllowedPaths: strings.Fields(s.options["allow"]), Volumes: strings.Fields(s.options["volumes"]),
	}
	maps.DeleteFunc(info.Attrs, func(key, _ string) bool {
		return slices.Contains([]string{"cpu", "ram", "condition", "owner", "ports", "count", "key", "gpu", "pool", "model", "runtime", "ephemeral", "allow", "volumes"}, key)
	})
	names := s.words
	if count := option(s, "count", "0", strconv.Atoi); count > 0 {
		names = nil
		for i := range count {
			names = append(names, fmt.Sprint(s.words[0], i))
		}
	}
	return s.do("", func(tx *state.Tx) error {
		for _, name := range names {
			if err := tx.Register(name, cmp.Or(s.options["key"], "key"), name+":7710", info); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *step) administer(tx *state.Tx) (err error) {
	limits, list := &cell.Limits{}, func(name string) []string {
		return strings.FieldsFunc(s.options[name], func(r rune) bool { return r == ',' })
	}
	if s.options["cpu"] != "" {
		limits.CpuMillis = new(option(s, "cpu", "", cell.ParseCPU))
	}
	switch s.data.Cmd {
	case "quota":
		_, err = tx.SetQuota(&api.SetQuotaRequest{Owner: s.words[0], Band: s.words[1], Limits: limits, ExpiresIn: durationpb.New(option(s, "for", "0", cell.ParseDuration))})
	case "team":
		err = tx.SetTeam(&api.SetTeamRequest{Name: s.words[0], Minimum: limits, AddMembers: list("members"), Weight: new(float64(option(s, "weight", "1", strconv.Atoi)))})
	case "pool":
		err = tx.SetPool(s.words[0], list("owners"))
	case "user":
		err = tx.AddUser(s.words[0], s.options["role"])
	}
	return err
}

func (s *step) up() error {
	file, err := jobfile.Read("story.borg", strings.NewReader(s.data.Input), jobfile.Options{CheckCEL: constraints.Check})
	if err != nil {
		return err
	}
	has := func(word string) bool { return slices.Contains(s.words, word) }
	changes, err := s.submit(s.actor(), &api.SubmitRequest{
		File: file.Spec, Source: s.options["source"], DryRun: has("dry"), AllowDisruption: has("yes"), Replace: has("replace"), Prune: has("prune"),
	})
	for _, change := range changes {
		s.say("%s %s, version %d, disrupts %d", change.Action, change.Name, change.Version, change.Disrupted)
	}
	return err
}

// exit ends the named tasks, or all placed tasks of the named jobs.
func (s *step) exit() {
	exit := &cell.Exit{Cause: cell.Exit_Cause(cell.Exit_Cause_value[cmp.Or(s.options["cause"], "EXITED")]), Reason: strings.ToLower(s.options["cause"])}
	if exit.Cause == cell.Exit_EXITED {
		exit.Code, exit.Reason = new(int32(option(s, "code", "0", strconv.Atoi))), "status "+cmp.Or(s.options["code"], "0")
	}
	for _, word := range s.words {
		name := s.name(word)
		for range option(s, "times", "1", strconv.Atoi) {
			for _, p := range s.cell.JobNamed(name.JobName()).PlacementsByIndex() {
				if only := s.options["only"]; name.IsTask && name.Index != p.Index || only != "" && (only == "old") != (p.Leaving != nil) {
					continue
				} else if s.data.Cmd == "crash" {
					s.crash(p, exit)
				} else {
					s.end(p, exit)
				}
			}
		}
	}
}

// listTasks lists the tasks of the named jobs.
func (s *step) listTasks() {
	for _, word := range s.words {
		job := s.cell.JobNamed(s.name(word).JobName())
		var tasks []*api.TaskStatus
		for index := uint32(0); views.TaskState(job, index) != ""; index++ {
			if tasks = append(tasks, views.Task(s.cell, job, index)); tasks[len(tasks)-1].Other != nil {
				tasks = append(tasks, tasks[len(tasks)-1].Other)
			}
		}
		for _, task := range tasks {
			parts := []string{fmt.Sprintf("%s%s %s", word, strings.TrimPrefix(task.Name, job.Name), task.State)}
			add := func(shown bool, format string, args ...any) {
				if shown {
					parts = append(parts, fmt.Sprintf(format, args...))
				}
			}
			add(!views.Finished(task.State), "v%d attempt %d", task.Version, task.Attempt)
			add(task.Machine != "", "on %s", task.Machine)
			add(task.Alloc != "", "in %s", task.Alloc)
			add(task.Gpus != nil, "gpus=%v", task.Gpus)
			for _, port := range slices.Sorted(maps.Keys(task.Ports)) {
				add(true, "%s=%d", port, task.Ports[port])
			}
			add(task.Reason != "", "(%s)", task.Reason)
			s.say("%s", strings.Join(parts, " "))
		}
	}
}

func (s *step) listJobs() {
	for _, job := range s.jobs() {
		status := views.Job(s.cell, job)
		line, counts := fmt.Sprintf("%s %s v%d:", status.Name, status.State, status.Version), status.Tasks
		for i, count := range []uint32{counts.Pending, counts.Queued, counts.Starting, counts.Running, counts.Stopping, counts.Succeeded, counts.Failed, counts.Outdated} {
			if count > 0 {
				line += fmt.Sprintf(" %d %s", count, []string{"pending", "queued", "starting", "running", "stopping", "succeeded", "failed", "outdated"}[i])
			}
		}
		if failure := status.Failure; failure != nil {
			line += fmt.Sprintf(" (%s: %s)", failure.Task, failure.Reason)
		}
		s.say("%s", line)
	}
}

// where counts a job's tasks by machine, or by an attribute.
func (s *step) where() {
	counts := map[string]uint32{}
	for m, tasks := range s.cell.JobNamed(s.name(s.words[0]).JobName()).Machines() {
		counts[cmp.Or(m.Info.Attrs[s.options["by"]], m.Name)] += tasks
	}
	s.say("%v", counts)
}
