package isolate

import (
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// nvidiaMajor is the major number of /dev/nvidia0 and its like.
const nvidiaMajor = 195

func (c Cgroup) hideGPUs(minors []uint32) (err error) {
	if len(minors) == 0 || c.dir(devices) == "" {
		return nil
	}
	if !c.V2 {
		for _, minor := range minors {
			err = errors.Join(err, write(c.dir(devices), "devices.deny", fmt.Sprintf("c %d:%d rwm", nvidiaMajor, minor)))
		}
		return err
	}
	program, err := loadDeviceFilter(minors)
	if err != nil {
		return err
	}
	defer unix.Close(program)
	target, err := open(c.dir(devices), unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer unix.Close(target)
	attach := struct{ target, program, kind, flags uint32 }{uint32(target), uint32(program), unix.BPF_CGROUP_DEVICE, unix.BPF_F_ALLOW_MULTI}
	_, err = bpf(unix.BPF_PROG_ATTACH, unsafe.Pointer(&attach), unsafe.Sizeof(attach))
	return err
}

func canFilterDevices() bool {
	program, err := loadDeviceFilter(nil)
	return err == nil && unix.Close(program) == nil
}

// instruction is one of BPF's.
type instruction struct {
	code, registers uint8
	offset          int16
	constant        int32
}

func op(code, destination, source uint8, offset, constant int) instruction {
	if binary.NativeEndian.Uint16([]byte{0, 1}) == 1 { // The two registers are bit fields.
		destination, source = source, destination
	}
	return instruction{code, source<<4 | destination, int16(offset), int32(constant)}
}

// loadDeviceFilter loads what v2 has in place of a list: a program that is given
// the type, major and minor number of a device, and answers 0 to refuse it.
func loadDeviceFilter(hidden []uint32) (int, error) {
	const (
		result, device, value = 0, 1, 2 // Registers.

		load      = unix.BPF_LDX | unix.BPF_MEM | unix.BPF_W
		set       = unix.BPF_ALU64 | unix.BPF_MOV | unix.BPF_K
		mask      = unix.BPF_ALU64 | unix.BPF_AND | unix.BPF_K
		skipIf    = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
		skipIfNot = unix.BPF_JMP | unix.BPF_JNE | unix.BPF_K
		exit      = unix.BPF_JMP | unix.BPF_EXIT
	)
	program := []instruction{op(set, result, 0, 0, 1)}
	for _, minor := range hidden {
		program = append(program,
			op(load, value, device, 0, 0), op(mask, value, 0, 0, 0xffff), op(skipIf, value, 0, 5, unix.BPF_DEVCG_DEV_BLOCK),
			op(load, value, device, 4, 0), op(skipIfNot, value, 0, 3, nvidiaMajor),
			op(load, value, device, 8, 0), op(skipIfNot, value, 0, 1, int(minor)),
			op(set, result, 0, 0, 0))
	}
	program = append(program, op(exit, 0, 0, 0, 0))
	licence := new(byte) // It calls no helper, and so needs to name none.
	var pinned runtime.Pinner
	defer pinned.Unpin()
	pinned.Pin(&program[0])
	pinned.Pin(licence)
	request := struct {
		kind, count      uint32
		program, licence uint64
	}{unix.BPF_PROG_TYPE_CGROUP_DEVICE, uint32(len(program)), uint64(uintptr(unsafe.Pointer(&program[0]))), uint64(uintptr(unsafe.Pointer(licence)))}
	return bpf(unix.BPF_PROG_LOAD, unsafe.Pointer(&request), unsafe.Sizeof(request))
}

func bpf(command uintptr, request unsafe.Pointer, size uintptr) (int, error) {
	for {
		switch fd, _, errno := unix.Syscall(unix.SYS_BPF, command, uintptr(request), size); errno {
		case 0:
			return int(fd), nil
		case unix.EAGAIN, unix.EINTR: // A signal interrupted the verifier.
		default:
			return -1, fmt.Errorf("filtering devices: %w", errno)
		}
	}
}
