package cell

func (v *validator) scheduler() {
	s := v.spec
	if s.Scheduler == "" {
		return
	}
	if err := CheckLabel(s.Scheduler); err != nil {
		v.fail("scheduler", "", "%v", err)
	}
	v.forbid("a job in an alloc runs where the alloc is: set this on the alloc set", use{"scheduler", s.Alloc != ""})
	v.forbid("a job that runs on every machine leaves a scheduler nothing to choose", use{"scheduler", s.EveryMachine})
	v.forbid("opportunistic tasks are queued on machines by the cell itself", use{"scheduler", s.Opportunistic})
}
