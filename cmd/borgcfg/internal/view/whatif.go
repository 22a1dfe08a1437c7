package view

import (
	"io"

	"borgcell/cell/api"
	"borgcell/cmd/internal/prose"
)

// WhatIfReport is what a simulation has found.
type WhatIfReport struct{ Reply *api.WhatIfReply }

// MarshalJSON returns the reply as it came.
func (r WhatIfReport) MarshalJSON() ([]byte, error) { return object{r.Reply}.MarshalJSON() }

// Write writes it for people.
func (r WhatIfReport) Write(w io.Writer) error { return prose.WriteWhatIf(w, r.Reply) }
