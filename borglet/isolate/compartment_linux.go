package isolate

import "syscall"

// EnterCompartment is Enter for a compartment of c, which it makes if need be. With no name it is just Enter.
func (d *Door) EnterCompartment(c Cgroup, name string, attributes *syscall.SysProcAttr) (leave func() error, err error) {
	if name == "" {
		return d.Enter(c, attributes)
	}
	compartment := c.Compartment(name)
	if err := compartment.make(); err != nil {
		return func() error { return nil }, err
	}
	if c.V2 {
		return d.Enter(compartment, attributes)
	}
	if leave, err = d.Enter(c, attributes); err == nil {
		err = write(compartment.dir(memory), "tasks", "0")
	}
	return leave, err
}
