package poll

import (
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/cell/api"
)

// Survey gathers the placements that a restored master has asked about.
type Survey struct {
	ids          []*cell.IdRange
	fingerprints map[*cell.JobSpec][]byte
	found        []*cell.Unknown
}

// NewSurvey begins the answer to a PollRequest's survey.
func NewSurvey(ids []*cell.IdRange) *Survey {
	return &Survey{ids: ids, fingerprints: map[*cell.JobSpec][]byte{}}
}

// Add describes a placement if it was asked about. One that came without a spec was never launched.
func (s *Survey) Add(p *cell.Placement, spec *cell.JobSpec) {
	if spec == nil || !cell.InRanges(s.ids, p.Id) {
		return
	}
	if s.fingerprints[spec] == nil {
		s.fingerprints[spec] = spec.Fingerprint()
	}
	s.found = append(s.found, &cell.Unknown{
		Placement: proto.CloneOf(p), Job: spec.JobName(), Resources: spec.Resources, Fingerprint: s.fingerprints[spec], AtMostOnce: spec.AtMostOnce,
	})
}

// PostSurvey tells a survey once to each stream that is open.
func (b *Board) PostSurvey(survey *Survey) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, s := range b.sessions {
		s.survey = &api.Survey{Placements: survey.found}
		b.announce(s)
	}
}
