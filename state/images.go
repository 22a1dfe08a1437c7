package state

import "slices"

// runsImage is the part of objections that is only for a class of containers.
func (m *Machine) runsImage(class *Class, more more) bool {
	builtForIt := len(class.Architectures) == 0 || slices.Contains(class.Architectures, m.Info.Arch)
	return (m.Info.Runtime != "" || more(Refusal{Cause: NoRuntime})) && (builtForIt || more(Refusal{Cause: OtherArchitecture}))
}
