package borgmaster

import (
	"log/slog"
	"testing"
	"time"

	"borgcell/cell"
)

func TestARestoreFromAFolderKeepsItsSettingsForBackupsAndHistory(t *testing.T) {
	t.Parallel()
	old := Config{
		Dir: t.TempDir(), Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler),
		Backups: &Backups{Every: new(3 * time.Hour), Dir: t.TempDir()}, HistorySize: 64 * cell.GiB,
	}
	m, err := Start(t.Context(), old)
	check(t, err)
	check(t, m.Close())

	restored := Config{Dir: t.TempDir(), Listen: old.Listen, Logger: old.Logger, Backups: &Backups{}}
	_, err = Restore(t.Context(), old.Dir, restored)
	check(t, err)
	m, err = Start(t.Context(), restored)
	check(t, err)
	check(t, m.Close())
	if kept := m.folder.settings; m.backupEvery != *old.Backups.Every || kept.BackupDir != old.Backups.Dir || kept.HistoryBytes != old.HistorySize {
		t.Errorf("the restored master backs up every %s, with the settings %+v", m.backupEvery, kept)
	}
}
