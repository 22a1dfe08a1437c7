package operate

import (
	"context"
	"time"

	"borgcell/cell/api"
	"borgcell/cell/jobfile"
	"borgcell/cmd/internal/prose"
)

// warnPatience is how long up holds back its question for a what-if.
const warnPatience = 8 * time.Second

// WhatIf adds a file, with the images that its plan showed, to a request and sends that. The file may be nil.
func (s *Session) WhatIf(ctx context.Context, request *api.WhatIfRequest, file *jobfile.File, plan []*api.JobChange, prune bool) (*api.WhatIfReply, error) {
	if file != nil {
		from, err := source(file)
		if err != nil {
			return nil, err
		}
		keepPins(file.Spec, plan)
		request.Submit = append(request.Submit, &api.SubmitRequest{File: file.Spec, Source: from, Prune: prune})
	}
	return Call(ctx, s, s.Master.WhatIf, request)
}

// warn says whom a submission would evict, and what would not fit. It is only for one that waits for a person anyway.
func (s *Session) warn(ctx context.Context, file *jobfile.File, plan []*api.JobChange, prune bool) {
	ctx, cancel := context.WithTimeout(ctx, warnPatience)
	defer cancel()
	reply, err := s.WhatIf(ctx, &api.WhatIfRequest{}, file, plan, prune)
	if err != nil { // The question stands without it.
		return
	}
	for _, job := range reply.Jobs {
		if job.Verdict == "partly" || job.Verdict == "no_room" || job.Verdict == "stuck" {
			s.Console.Say("%s", job.Summary)
		}
	}
	if evictions := prose.Evictions(reply); evictions != "" {
		s.Console.Say("%s borgcfg diff names them.", evictions)
	}
}
