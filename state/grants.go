package state

import (
	"cmp"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/quota"
)

// FindOwner is Owner with an error for the user.
func (c *Cell) FindOwner(name string) (*Owner, error) {
	if owner := c.owners[name]; owner != nil {
		return owner, nil
	}
	return nil, status.Errorf(codes.NotFound, "there is no user or team named %q", name)
}

// merged returns old with the limits that change names, less those that it sets to lifted.
func merged(old, change *cell.Limits, lifted int64) (*cell.Limits, error) {
	limits := cmp.Or(proto.CloneOf(old), &cell.Limits{})
	for d := range cell.Dimensions {
		switch limit, named := change.Of(d); {
		case !named:
		case limit == lifted:
			limits.Set(d, nil)
		case limit < 0 || limit > cell.MaxSize:
			return nil, status.Errorf(codes.InvalidArgument, "the amount of %s is out of range", d)
		default:
			limits.Set(d, &limit)
		}
	}
	return limits, nil
}

// SetQuota grants, changes or removes a quota. What runs is not touched.
func (tx *Tx) SetQuota(request *api.SetQuotaRequest) (AccountKey, error) {
	band, err := cell.ParseBand(request.Band)
	key := AccountKey{request.Owner, band}
	old := tx.quotas[key]
	switch _, unknown := tx.FindOwner(request.Owner); {
	case err != nil:
		return key, status.Error(codes.InvalidArgument, err.Error())
	case unknown != nil:
		return key, unknown
	case band == cell.BestEffort:
		return key, status.Error(codes.InvalidArgument, "best_effort needs no quota")
	case request.ExpiresIn.AsDuration() < 0:
		return key, status.Error(codes.InvalidArgument, "a quota cannot expire in the past")
	case request.Remove && old == nil:
		return key, status.Errorf(codes.NotFound, "%s has no %s quota", key.Owner, band)
	case request.Remove:
		tx.remove(quotaRecord(old))
		tx.log(&cell.Event{Kind: "quota", Owner: key.Owner, Message: fmt.Sprintf("removed the %s quota of %s", band, key.Owner)})
		return key, nil
	}
	grant := &cell.Quota{Owner: key.Owner, Band: int32(band)}
	if grant.Limits, err = merged(old.GetLimits(), request.Limits, -1); err != nil {
		return key, err
	}
	if !quota.InForce(old, tx.now) {
		old = nil
	}
	if grant.ExpiresMs = old.GetExpiresMs(); request.ExpiresIn != nil {
		if grant.ExpiresMs = 0; request.ExpiresIn.AsDuration() > 0 {
			grant.ExpiresMs = tx.now + request.ExpiresIn.AsDuration().Milliseconds()
		}
	}
	tx.put(quotaRecord(grant))
	tx.log(&cell.Event{Kind: "quota", Owner: key.Owner, Message: fmt.Sprintf("set the %s quota of %s to %s", band, key.Owner, cmp.Or(grant.Limits.Text(), "no limit"))})
	return key, tx.checkProductionFits(old, grant)
}

// checkProductionFits keeps the quota of the bands that are never evicted for batch within what the cell has.
func (tx *Tx) checkProductionFits(old, grant *cell.Quota) error {
	if cell.Band(grant.Band) < cell.Production {
		return nil
	}
	var promises []*cell.Limits
	for key, other := range tx.quotas {
		if key.Band >= cell.Production && quota.InForce(other, tx.now) {
			promises = append(promises, other.Limits)
		}
	}
	if err := quota.Oversold(old.GetLimits(), grant.Limits, promises, tx.capacity); err != nil {
		return status.Errorf(codes.ResourceExhausted, "production and monitoring quota cannot be granted beyond the cell's capacity: %v", err)
	}
	return nil
}
