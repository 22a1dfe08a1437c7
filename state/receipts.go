package state

import (
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

const (
	receiptLifetime = 10 * time.Minute
	maxRequestID    = 128
)

// Once runs command, which fills in reply, unless the same user has had an answer to the same request id.
// Then that is the answer again, even if it was a refusal or changed nothing: a first attempt that was held
// up on its way must not act after its retry has been answered. So the caller must not undo a refusal.
func (tx *Tx) Once(requestID string, reply proto.Message, command func() error) error {
	if len(requestID) > maxRequestID {
		return status.Errorf(codes.InvalidArgument, "the request id is longer than %d bytes", maxRequestID)
	}
	if answered, err := tx.Answered(requestID, reply); answered {
		return err
	}
	receipt, start := &Receipt{Id: tx.actor + "/" + requestID, ExpiresMs: tx.now + receiptLifetime.Milliseconds()}, tx.savepoint()
	err := command()
	if err == nil && requestID != "" {
		receipt.Reply, err = proto.Marshal(reply)
	}
	if err != nil {
		tx.rollbackTo(start)
		receipt.Code, receipt.Refusal = uint32(status.Code(err)), status.Convert(err).Message()
	}
	if requestID != "" {
		tx.put(receipt.record())
	}
	return err
}

// Answered reports whether a request has been, and then gives the same answer.
func (tx *Tx) Answered(requestID string, reply proto.Message) (bool, error) {
	switch receipt := tx.receipts[tx.actor+"/"+requestID]; {
	case receipt == nil:
		return false, nil
	case receipt.Code != 0:
		return true, status.Error(codes.Code(receipt.Code), receipt.Refusal)
	default:
		return true, proto.Unmarshal(receipt.Reply, reply)
	}
}

func (c *Cell) setReceipt(receipt *Receipt, keep bool) *Receipt {
	old := swap(&c.receipts, receipt.Id, receipt, keep)
	if old != nil {
		c.receiptsByExpiry.Delete(old)
	}
	if keep {
		c.receiptsByExpiry.ReplaceOrInsert(receipt, struct{}{})
	}
	return old
}
