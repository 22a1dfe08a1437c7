package reclaim

import (
	"encoding/json"
	"errors"
)

const formatVersion = 0

// MarshalBinary returns what the Estimator has learnt.
func (e *Estimator) MarshalBinary() ([]byte, error) {
	data, err := json.Marshal(e.tasks)
	return append([]byte{formatVersion}, data...), err
}

// UnmarshalBinary restores what MarshalBinary returned.
func (e *Estimator) UnmarshalBinary(data []byte) error {
	if len(data) == 0 || data[0] != formatVersion {
		return errors.New("the saved reservations are in an unknown format")
	}
	return json.Unmarshal(data[1:], &e.tasks)
}
