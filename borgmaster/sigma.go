package borgmaster

import (
	"context"
	"time"

	"google.golang.org/grpc"

	"borgcell/cell/identity"
	"borgcell/state"
)

// sigmaCell is the web UI's way to this master's API.
type sigmaCell struct{ *Master }

func (m sigmaCell) AsStranger() grpc.ClientConnInterface { return m.connectionAs(identity.Identity{}) }

func (m sigmaCell) AsSession(ctx context.Context, session string) (grpc.ClientConnInterface, string, error) {
	r := m.replica.Load()
	if err := r.barrier(ctx); err != nil { // Another master may have opened it a moment ago.
		return nil, "", err
	}
	var token *state.Token
	var err error
	if r.view.Read(func(view *state.Cell) { token, err = view.CheckSession(session, time.Now()) }); err != nil {
		return nil, "", err
	}
	return m.connectionAs(token.Bearer()), token.Id, nil
}
