package state

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell"
	"borgcell/quota"
)

// AccountKey names what one owner has in one band.
type AccountKey struct {
	Owner string
	Band  cell.Band
}

func (k AccountKey) compare(other AccountKey) int {
	return cmp.Or(cmp.Compare(k.Owner, other.Owner), cmp.Compare(k.Band, other.Band))
}

// Account leaves out tasks inside allocs, since their allocs are counted.
type Account struct {
	// Charged is what counts against quota: every unfinished task, placed or not.
	Charged cell.Amount
	// Placed is what placements take that are not stopping.
	Placed cell.Amount
}

func accountKeyOf(spec *cell.JobSpec) AccountKey {
	return AccountKey{spec.Owner, cell.BandOf(spec.GetPriority())}
}

func (c *Cell) account(spec *cell.JobSpec) *Account {
	key := accountKeyOf(spec)
	if c.accounts[key] == nil {
		c.accounts[key] = &Account{}
	}
	return c.accounts[key]
}

// Account returns an owner's totals in a band.
func (c *Cell) Account(key AccountKey) Account {
	if account := c.accounts[key]; account != nil {
		return *account
	}
	return Account{}
}

// Accounts returns, in order, those that have a quota or are charged anything.
func (c *Cell) Accounts() []AccountKey {
	keys := slices.Collect(maps.Keys(c.quotas))
	for key, account := range c.accounts {
		if account.Charged != (cell.Amount{}) && c.quotas[key] == nil {
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, AccountKey.compare)
	return keys
}

// charge is what a job is charged for the tasks that it wants. A placement is charged
// on top of that for whatever it takes beyond its slot's share: all of it, if it is on
// its way out or runs beside its successor, or the difference, if it is of a larger version. So
// quota is released only as work really ends, and an update that stops first is never charged for twice.
type charge struct {
	account *Account
	// Each of the first slots that is not vacant is charged for each. Those that have finished have no placement.
	slots       uint32
	vacant      cell.Ranges
	each, total cell.Amount
}

func (c *Cell) recharge(job *Job, old *cell.Job, active bool) {
	next := charge{account: c.account(job.Spec)}
	if active && job.Spec.Alloc == "" {
		next.slots, next.vacant, next.each = job.Replicas, job.Vacant, job.Class.Demand
		unfinished := job.Size()
		if !job.Spec.Gang { // A gang may have to run its finished tasks again.
			succeeded, failed := job.Finished()
			unfinished -= succeeded + failed
		}
		next.total = quota.Charge(next.each, job.Spec.AtOnce(unfinished))
	}
	last := job.charge
	chargePlacements := func(sign int) {
		if last.account != next.account || last.slots != next.slots || last.each != next.each || !slices.Equal(last.vacant, next.vacant) {
			for p := range job.Placements() {
				job.chargeExcess(p, c.versions[versionKey{p.JobId, p.Version}].sizedFor(p), sign)
			}
		}
	}
	if chargePlacements(-1); old != nil {
		last.account.Charged = last.account.Charged.Minus(last.total)
	}
	job.charge = next
	chargePlacements(1)
	next.account.Charged = next.account.Charged.Plus(next.total)
}

func (j *Job) chargeExcess(p *cell.Placement, v *version, sign int) {
	if p.AllocId != 0 {
		return
	}
	excess := v.demand
	if v.account == j.charge.account && p.Index < j.charge.slots && !j.charge.vacant.Contains(p.Index) && !p.Surges() {
		for d, covered := range j.charge.each {
			excess[d] = max(excess[d]-covered, 0)
		}
	}
	v.account.Charged = v.account.Charged.Plus(excess.Times(int64(sign)))
}

// charges is what the accounts that a command may add to were charged before it.
type charges map[AccountKey]cell.Amount

// note must come before the command changes any job of the spec's owner.
func (before charges) note(c *Cell, spec *cell.JobSpec) {
	for band := range cell.Bands {
		key := AccountKey{spec.Owner, band}
		if _, noted := before[key]; !noted {
			before[key] = c.Account(key).Charged
		}
	}
}

// discount makes a job's new run count as growth, and not as its old run going on, which an expired quota would allow. The job may be nil.
func (before charges) discount(job *Job) {
	if job == nil || job.Spec.Alloc != "" {
		return
	}
	key, old := accountKeyOf(job.Spec), job.charge.total
	if job.GivenUp() {
		old = job.Used
	}
	amount := before[key].Minus(old)
	for d := range amount {
		amount[d] = max(amount[d], 0)
	}
	before[key] = amount
}

// Quota returns nil if none was granted.
func (c *Cell) Quota(key AccountKey) *cell.Quota { return c.quotas[key] }

// Unlimited reports whether an account needs no quota.
func (c *Cell) Unlimited(key AccountKey) bool {
	return key.Band == cell.BestEffort || c.quotas[key] == nil && c.owners[key.Owner].GetUnlimited()
}

func (tx *Tx) checkQuota(before charges) error {
	for _, key := range slices.SortedFunc(maps.Keys(before), AccountKey.compare) {
		if refusal := tx.quotaRefusal(key, before[key], tx.Account(key).Charged, tx.now); refusal != "" {
			return status.Error(codes.ResourceExhausted, refusal)
		}
	}
	return nil
}

func (c *Cell) quotaRefusal(key AccountKey, before, after cell.Amount, now int64) string {
	if c.Unlimited(key) {
		return ""
	}
	return quota.Admit(quota.Request{Owner: key.Owner, Band: key.Band, Before: before, After: after}, c.quotas[key], now)
}
