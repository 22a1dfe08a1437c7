package operate

import "borgcell/cell/api"

// keepPins makes a submission run the images that its plan showed, even if a tag has moved while the user was thinking.
func keepPins(file *api.JobFile, plan []*api.JobChange) {
	shown := map[[2]string]*api.JobChange{}
	for _, change := range plan {
		if change.After.GetImage().GetDigest() != "" {
			shown[[2]string{change.After.Name, change.After.Image.Reference}] = change
		}
	}
	for _, job := range file.Jobs {
		if change := shown[[2]string{job.Name, job.Image.GetReference()}]; change != nil && job.Image.Digest == "" {
			job.Image.Digest, job.Image.Architectures = change.After.Image.Digest, change.After.Image.Architectures
		}
	}
}
