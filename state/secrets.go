package state

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
)

// A job version names one revision of each of its secrets. So a changed value is a changed
// spec, which rolls out and rolls back like any other, and a restart never picks up a new one.

// maxSecretsPerOwner keeps one user from filling the masters' store.
const maxSecretsPerOwner = 1000

func (s *Secret) record() *Record { return &Record{Kind: &Record_Secret{s}} }

// Latest returns nil for a nil secret.
func (s *Secret) Latest() *Secret_Value {
	if s == nil {
		return nil
	}
	return s.Values[len(s.Values)-1]
}

// Revision returns nil if the secret, which may be nil, has no such value. Zero stands for the latest.
func (s *Secret) Revision(revision uint64) *Secret_Value {
	if revision == 0 {
		return s.Latest()
	}
	if at := slices.IndexFunc(s.GetValues(), func(v *Secret_Value) bool { return v.Revision == revision }); at >= 0 {
		return s.Values[at]
	}
	return nil
}

// Secret looks up owner/name.
func (c *Cell) Secret(name string) *Secret { return c.secrets[name] }

// Secrets returns them all, by name.
func (c *Cell) Secrets() []*Secret { return sortedValues(c.secrets) }

// JobsWithSecret returns the jobs that need a secret now.
func (c *Cell) JobsWithSecret(name string) []*Job { return c.liveJobs(c.secretUsers[name]) }

func (c *Cell) setSecret(secret *Secret, keep bool) *Secret {
	old := swap(&c.secrets, secret.Name, secret, keep)
	swapNested(&c.secretsOf, cell.OwnerOf(secret.Name), secret.Name, struct{}{}, keep)
	c.reviewSecret(secret.Name)
	return old
}

func (c *Cell) reviewSecret(name string) {
	swap(&c.untidy, name, struct{}{}, len(c.secrets[name].GetValues()) > 1)
}

// SetSecret gives owner/name a new value.
func (tx *Tx) SetSecret(name string, sealed []byte) error {
	owner := cell.OwnerOf(name)
	if err := tx.MayActFor(tx.actor, owner); err != nil {
		return err
	}
	if tx.secrets[name] == nil && len(tx.secretsOf[owner]) >= maxSecretsPerOwner {
		return status.Errorf(codes.ResourceExhausted, "%s has %d secrets, which is the limit: delete some", owner, maxSecretsPerOwner)
	}
	value := &Secret_Value{Revision: tx.newID(), Sealed: sealed}
	values := append(tx.namedValues(name, tx.secrets[name].GetValues()), value)
	tx.put((&Secret{Name: name, Values: values, ChangedMs: tx.now, ChangedBy: tx.actor}).record())
	tx.log(&cell.Event{Kind: "secret", Owner: owner, Message: "a secret of " + owner + " was set", PrivateMessage: fmt.Sprintf("%s was set, as revision %d", name, value.Revision)})
	return nil
}

// BehindOnSecret returns the jobs that are up, and name another value of a secret than its latest. A cron job stands for its runs.
func (c *Cell) BehindOnSecret(name string) []*Job {
	latest := c.secrets[name].Latest().GetRevision()
	return slices.DeleteFunc(c.JobsWithSecret(name), func(job *Job) bool {
		return !job.Active() || job.Run != nil || !slices.ContainsFunc(usesOf(job.Spec, name), func(use *cell.SecretUse) bool { return use.Revision != latest })
	})
}

// RollOutSecret updates the services and cron jobs that are behind on a secret, and returns them. A batch job finishes with the value that it began with.
func (tx *Tx) RollOutSecret(name string) []*Job {
	services := slices.DeleteFunc(tx.BehindOnSecret(name), func(job *Job) bool { return job.IsBatch() && !job.IsCron() })
	for _, job := range services {
		spec := proto.CloneOf(job.Spec)
		for _, use := range usesOf(spec, name) {
			use.Revision = tx.secrets[name].Latest().Revision
		}
		tx.log(&cell.Event{Kind: "secret", Job: job.Name, Message: "one of its secrets has changed", PrivateMessage: name + " has changed"})
		if job.IsCron() {
			tx.putCron(job, spec, job.Source)
		} else {
			tx.updateService(job, spec, "", 0)
		}
	}
	return services
}

// usesOf leaves out the image's secret, which is not pinned.
func usesOf(spec *cell.JobSpec, name string) []*cell.SecretUse {
	return slices.DeleteFunc(slices.Clone(spec.Secrets), func(use *cell.SecretUse) bool { return spec.Owner+"/"+use.Name != name })
}

// DeleteSecret removes every value of owner/name.
func (tx *Tx) DeleteSecret(name string) error {
	if err := tx.MayActFor(tx.actor, cell.OwnerOf(name)); err != nil {
		return err
	}
	secret := tx.secrets[name]
	if secret == nil {
		return status.Errorf(codes.NotFound, "there is no secret %s", name)
	}
	if jobs := tx.JobsWithSecret(name); len(jobs) > 0 {
		return status.Errorf(codes.FailedPrecondition, "%s is used by %s: take that down, or change it, and wait for its tasks to stop", name, strings.Join(NamesOf(jobs), ", "))
	}
	tx.remove(secret.record())
	owner := cell.OwnerOf(name)
	tx.log(&cell.Event{Kind: "secret", Owner: owner, Message: "a secret of " + owner + " was deleted", PrivateMessage: name + " was deleted"})
	return nil
}

// NamesOf returns the jobs' full names.
func NamesOf(jobs []*Job) (names []string) {
	for _, job := range jobs {
		names = append(names, job.Name)
	}
	return names
}

// pinSecrets returns the spec with the latest revision of each secret that its tasks get.
func (c *Cell) pinSecrets(spec *cell.JobSpec) (*cell.JobSpec, error) {
	if len(spec.SecretUses()) == 0 {
		return spec, nil
	}
	pinned := proto.CloneOf(spec)
	for _, use := range pinned.SecretUses() {
		name := spec.Owner + "/" + use.Name
		if use.Revision = c.secrets[name].Latest().GetRevision(); use.Revision == 0 {
			return nil, status.Errorf(codes.FailedPrecondition, "%s needs the secret %s, and there is none: make it with `borgcfg secret set %[2]s`", spec.JobName(), name)
		}
	}
	if login := pinned.Image.GetSecret(); login != nil {
		login.Revision = 0
	}
	return pinned, nil
}

// namedValues returns those of a secret's values that some job version names.
func (c *Cell) namedValues(name string, values []*Secret_Value) []*Secret_Value {
	named := map[uint64]bool{}
	for key := range c.secretUsers[name] {
		for _, use := range usesOf(c.versions[key].Spec, name) {
			named[use.Revision] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(values), func(v *Secret_Value) bool { return !named[v.Revision] })
}

// DropUnusedSecretValues forgets earlier values once no version can run with them.
func (tx *Tx) DropUnusedSecretValues() {
	for _, name := range slices.Sorted(maps.Keys(tx.untidy)) {
		secret := tx.secrets[name]
		if kept := append(tx.namedValues(name, secret.Values[:len(secret.Values)-1]), secret.Latest()); len(kept) < len(secret.Values) {
			tidy := proto.CloneOf(secret)
			tidy.Values = kept
			tx.put(tidy.record())
		}
	}
	clear(tx.untidy)
}
