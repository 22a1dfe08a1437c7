package state

import (
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/cell/identity"
)

// returnWindow is how long an ephemeral machine that was forgotten by itself needs no token to come back.
const returnWindow = 7 * cell.Day

func (d *Departure) id() string      { return d.Machine + "/" + d.KeyId }
func (d *Departure) record() *Record { return &Record{Kind: &Record_Departure{d}} }

func (c *Cell) departure(name, keyID string) *Departure {
	return c.departures[(&Departure{Machine: name, KeyId: keyID}).id()]
}

// mayReturn reports whether the holder of a certificate is an ephemeral machine that was lately forgotten by itself.
func (c *Cell) mayReturn(who identity.Identity) bool {
	return who.Kind == identity.Machine && c.departure(who.Name, who.KeyID) != nil
}

// forgetEphemeral removes a machine whose tasks have all been given up.
func (tx *Tx) forgetEphemeral(m *Machine) {
	tx.put((&Departure{Machine: m.Name, KeyId: m.KeyId, ExpiresMs: tx.now + returnWindow.Milliseconds()}).record())
	tx.removeMachine(m, lossOf(m))
	tx.logMachine("forgotten", m, "it is ephemeral, and was lost")
	// Its silence went with it, and the rate of losses is limited by what the silences say.
	if others := tx.Silences(); len(others) > 0 {
		heir := proto.CloneOf(others[0])
		heir.GivenUpMs = tx.now
		tx.put(heir.record())
	}
}

// barReturn reports whether any machine of that name could have returned.
func (tx *Tx) barReturn(name string) (barred bool) {
	for _, departure := range sortedValues(tx.departures) {
		if departure.Machine == name {
			tx.remove(departure.record())
			barred = true
		}
	}
	return barred
}
