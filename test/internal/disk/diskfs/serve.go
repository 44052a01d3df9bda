package diskfs

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"
)

// Operation names a method of Device.
type Operation string

// The operations that Serve accepts.
const (
	Mount    Operation = "Mount"
	SlowDown Operation = "SlowDown"
	Hang     Operation = "Hang"
	Resume   Operation = "Resume"
	PowerOff Operation = "PowerOff"
	PowerOn  Operation = "PowerOn"
)

// Request is a call of a method of Device, with its argument.
type Request struct {
	Operation Operation
	Dir       string
	Delay     time.Duration
}

// Response answers a Request. Its Error is empty on success.
type Response struct{ Error string }

// Serve runs one Device, and answers requests in JSON until there are no more.
func Serve(requests io.Reader, responses io.Writer) error {
	var device Device
	for decoder := json.NewDecoder(requests); ; {
		var request Request
		if err := decoder.Decode(&request); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		var response Response
		if err := device.do(request); err != nil {
			response.Error = err.Error()
		}
		if err := json.NewEncoder(responses).Encode(response); err != nil {
			return err
		}
	}
}

func (d *Device) do(r Request) error {
	switch r.Operation {
	case Mount:
		return d.Mount(r.Dir)
	case SlowDown:
		d.SlowDown(r.Delay)
	case Hang:
		d.Hang()
	case Resume:
		d.Resume()
	case PowerOff:
		d.PowerOff()
	case PowerOn:
		return d.PowerOn()
	default:
		return fmt.Errorf("%q is not an operation", r.Operation)
	}
	return nil
}
