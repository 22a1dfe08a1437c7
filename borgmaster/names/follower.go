package names

import "borgcell/cell"

// Follower tells one listener how the healthy tasks of a job differ from what it has been told.
type Follower struct {
	index *Index
	job   *job
	wake  func()
	limit int
	// told is nil before the first change.
	told cell.Endpoints
}

// Follow follows the job of a name, which need not exist, until Close. At most limit tasks are listed.
// wake, which must not block, is called when there may be a change.
func (x *Index) Follow(name string, limit int, wake func()) *Follower {
	x.lock()
	defer x.mu.Unlock()
	f := &Follower{index: x, job: x.track(name), wake: wake, limit: limit}
	f.job.followers[f] = struct{}{}
	return f
}

// Change returns nil if there is nothing new. The first is never nil.
func (f *Follower) Change() *cell.AddressChange {
	f.index.lock()
	list := f.job.endpoints()
	f.index.mu.Unlock()
	list = list[:min(len(list), f.limit)]
	told := f.told
	if told != nil && len(told) == len(list) && (len(list) == 0 || &told[0] == &list[0]) {
		return nil
	}
	f.told = list
	if change := told.ChangeTo(f.job.name, list); told == nil || !change.Empty() {
		return change
	}
	return nil
}

// Close ends the following.
func (f *Follower) Close() {
	f.index.mu.Lock()
	defer f.index.mu.Unlock()
	delete(f.job.followers, f)
	f.index.dropIfUnused(f.job)
}
