package state

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
)

// The masters themselves are etcd's members, and not records. These are their tokens and their events.

// SpendMasterToken ties a token to one address, from which it can be tried again until that master has its vote.
func (tx *Tx) SpendMasterToken(text, address string) error {
	token, err := tx.CheckToken(text, MasterToken, tx.Now())
	switch {
	case err != nil:
		return err
	case token.SpentOn == "":
		spent := proto.CloneOf(token)
		spent.SpentOn = address
		tx.put(spent.record())
	case token.SpentOn != address:
		return status.Errorf(codes.PermissionDenied, "the token has been used by the master at %s: an admin makes one for each with `borgcfg token create master`", token.SpentOn)
	}
	return nil
}

// MasterJoined records that a master has its vote, and ends its token.
func (tx *Tx) MasterJoined(address string) {
	for _, token := range tx.Tokens() {
		if token.Kind == MasterToken && token.SpentOn == address {
			tx.remove(token.record())
		}
	}
	tx.LogMaster(address, "joined")
}

// LogMaster records what has become of a master.
func (tx *Tx) LogMaster(address, what string) {
	tx.log(&cell.Event{Kind: "master", Message: address + " " + what})
}
