package borgmaster

import (
	"bytes"
	"slices"
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
)

func (userAPI) Backup(_ *api.BackupRequest, stream api.Master_BackupServer) error {
	c := callOf(stream.Context())
	c.log.Info("sending a backup", "user", c.who.Name)
	// A cell that can commit nothing more has the most need of a backup.
	if err := c.recordEvent(stream.Context(), &cell.Event{Kind: backupEvent, Actor: c.who.Name, Message: "took a backup of the cell"}); err != nil {
		c.log.Warn("could not record who took a backup", "user", c.who.Name, "error", err)
	}
	return c.writeBackup(stream.Context(), backupStream{stream}, time.Now())
}

type backupStream struct{ api.Master_BackupServer }

func (s backupStream) Write(data []byte) (int, error) {
	for piece := range slices.Chunk(data, packageChunk) {
		if err := s.Send(&api.BackupData{Data: bytes.Clone(piece)}); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}
