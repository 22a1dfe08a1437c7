//go:build linux

package e2e_test

import (
	"testing"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/cell/api"
)

func TestARetriedRequestActsOnce(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	r.startBorglet("m1")
	submit := idleService("idle")
	submit.RequestId = "submit"
	var token *api.CreateTokenReply
	// Each undoes or outdates an earlier one, so a request that acted again would show.
	requests := []struct {
		name string
		send func() (proto.Message, error)
	}{
		{"Forget", func() (proto.Message, error) {
			return r.Client.Forget(r.ctx, &api.ForgetRequest{RequestId: "forget", Machine: "m1"})
		}},
		{"Submit", func() (proto.Message, error) { return r.Client.Submit(r.ctx, submit) }},
		{"Scale", func() (proto.Message, error) {
			return r.Client.Scale(r.ctx, &api.ScaleRequest{RequestId: "scale", Job: "idle", Replicas: 2})
		}},
		{"Scale to the same count", func() (proto.Message, error) {
			return r.Client.Scale(r.ctx, &api.ScaleRequest{RequestId: "same", Job: "idle", Replicas: 2})
		}},
		{"Scale that is refused", func() (proto.Message, error) {
			_, err := r.Client.Scale(r.ctx, &api.ScaleRequest{RequestId: "early", Job: "later", Replicas: 2})
			return status.Convert(err).Proto(), nil
		}},
		{"Submit of what was missing", func() (proto.Message, error) {
			later := idleService("later")
			later.RequestId = "later"
			return r.Client.Submit(r.ctx, later)
		}},
		{"Stop", func() (proto.Message, error) {
			return r.Client.Stop(r.ctx, &api.StopRequest{RequestId: "stop", Jobs: []string{"idle"}})
		}},
		{"CreateToken", func() (reply proto.Message, err error) {
			token, err = r.Client.CreateToken(r.ctx, &api.CreateTokenRequest{RequestId: "create", Kind: "machine"})
			return token, err
		}},
		{"RevokeToken", func() (proto.Message, error) {
			return r.Client.RevokeToken(r.ctx, &api.RevokeTokenRequest{RequestId: "revoke", Id: token.Status.Id})
		}},
	}
	var firstReplies []proto.Message
	for _, request := range requests {
		reply, err := request.send()
		r.check(err)
		firstReplies = append(firstReplies, reply)
	}
	_, err := r.Client.Submit(r.ctx, idleService("idle"))
	r.check(err)
	events := len(r.events(""))

	retryAll := func(when string) {
		for i, request := range requests {
			if reply, err := request.send(); err != nil || !proto.Equal(reply, firstReplies[i]) {
				t.Errorf("%s, retried %s, gave %v and %v, want %v", request.name, when, reply, err, firstReplies[i])
			}
		}
		if now := r.events(""); len(now) != events {
			t.Errorf("retries %s did this: %v", when, now[events:])
		}
	}
	retryAll("at once")
	r.Master.Kill()
	r.restartMaster()
	retryAll("after a restart")
}
