package operate

import (
	"context"
	"io"

	"borgcell/borgmaster/backup"
	"borgcell/cell"
	"borgcell/cell/api"
)

// Backup saves the cell in a file, and starts again if its master fails meanwhile.
func (s *Session) Backup(ctx context.Context, path string) (saved *backup.Saved, err error) {
	defer s.Console.EndProgress()
	err = s.persist(ctx, func() (err error) {
		saved, err = backup.Save(path, func(file io.Writer) error {
			var received int64
			return receive(ctx, s, s.Master.Backup, &api.BackupRequest{}, func(piece *api.BackupData) error {
				received += int64(len(piece.Data))
				s.Console.Progress("Backing up: "+cell.FormatSize(received), 0, 0)
				_, err := file.Write(piece.Data)
				return err
			})
		})
		return err
	})
	return saved, err
}
