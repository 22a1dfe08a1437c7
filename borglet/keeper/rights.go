package keeper

import (
	"bytes"
	"encoding/gob"
	"net"
	"os"
	"syscall"
)

// requestEncoder returns a function that sends a request. Its files travel with its first byte.
func requestEncoder(socket *net.UnixConn) func(request) error {
	var buffer bytes.Buffer
	encoder := gob.NewEncoder(&buffer)
	return func(r request) error {
		defer closeAll(r.files)
		err := encoder.Encode(r)
		if err == nil && len(r.files) > 0 {
			var numbers []int
			for _, file := range r.files {
				numbers = append(numbers, int(file.Fd())) // This also makes it blocking, as programs expect.
			}
			_, _, err = socket.WriteMsgUnix(buffer.Next(1), syscall.UnixRights(numbers...), nil)
		}
		if err == nil {
			_, err = buffer.WriteTo(socket)
		}
		return err
	}
}

// rightsReader reads a socket, and keeps in order the sets of files that come with its bytes.
type rightsReader struct {
	socket *net.UnixConn
	sets   [][]*os.File
}

func (r *rightsReader) Read(data []byte) (int, error) {
	var rights [64]byte
	size, rightsSize, flags, _, err := r.socket.ReadMsgUnix(data, rights[:])
	if rightsSize > 0 || flags&syscall.MSG_CTRUNC != 0 { // A keeper that is out of descriptors gets a short set.
		var files []*os.File
		for _, fd := range receivedFiles(rights[:rightsSize]) {
			files = append(files, os.NewFile(uintptr(fd), "received"))
		}
		r.sets = append(r.sets, files)
	}
	return max(size, 0), err
}

func (r *rightsReader) take() (files []*os.File) {
	if len(r.sets) > 0 {
		files, r.sets = r.sets[0], r.sets[1:]
	}
	return files
}

func (r *rightsReader) close() {
	for _, files := range r.sets {
		closeAll(files)
	}
}

func receivedFiles(rights []byte) (files []int) {
	if messages, _ := syscall.ParseSocketControlMessage(rights); len(messages) == 1 {
		files, _ = syscall.ParseUnixRights(&messages[0])
	}
	return files
}
