//go:build linux

package e2e_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/cell/api"
)

// changesNothing matches the methods of Master that need no event. Renew only signs a key that the cell honours already.
var changesNothing = regexp.MustCompile(`^(List\w+|Watch\w+|Describe\w*|Health|Query|Why|WhatIf|Size|ReadSeries|Logs|Copy|MissingPackages|Renew)$`)

func TestEveryCallThatChangesSomethingSaysWhoDidIt(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	r.addUser("vic", "viewer")
	r.startBorglet("m1")
	r.startBorglet("m2")
	second := r.addReplica("second")
	// TestABackupRestored... has the cell that this one needs.
	covered := map[string]bool{"StopUnknown": true}
	records := func(method, kind, actor string, act func()) {
		t.Helper()
		before := len(r.events(""))
		act()
		events := r.events("")[before:]
		if covered[method] = true; !slices.ContainsFunc(events, func(event *api.EventStatus) bool { return event.Kind == kind && event.Actor == actor }) {
			t.Errorf("%s left no event %s by %s: %v", method, kind, actor, events)
		}
	}
	admin := func(method, kind string, args ...string) {
		t.Helper()
		records(method, kind, "admin", func() { r.borgcfg(args...) })
	}

	admin("AddUser", "user", "user", "add", "bob")
	records("Login", "user", "ann", func() { r.addUser("ann", "user") })
	admin("SetRole", "user", "user", "role", "bob", "viewer")
	admin("MapOwner", "user", "user", "map", "bob", "--uid", "2001", "--gid", "2001")
	admin("RevokeUser", "user", "user", "revoke", "bob")
	admin("SetTeam", "team", "team", "set", "search")
	admin("SetQuota", "quota", "quota", "set", "search", "--band", "batch")
	admin("SetPool", "pool", "pool", "set", "gpus", "--owners", "search")
	var token *api.CreateTokenReply
	var link *api.CreateLinkReply
	calls := func(method string, call func() error) { records(method, "token", "admin", func() { r.check(call()) }) }
	calls("CreateToken", func() (err error) {
		token, err = r.Client.CreateToken(r.ctx, &api.CreateTokenRequest{Kind: "machine"})
		return err
	})
	admin("RevokeToken", "token", "token", "revoke", token.Status.Id)
	calls("CreateLink", func() (err error) {
		link, err = r.Client.CreateLink(r.ctx, &api.CreateLinkRequest{})
		return err
	})
	calls("OpenSession", func() error {
		_, err := r.Client.OpenSession(r.ctx, &api.OpenSessionRequest{Link: link.Secret, Key: strings.Repeat("k", 32)})
		return err
	})
	calls("EndSession", func() error {
		_, err := r.Client.EndSession(r.ctx, &api.EndSessionRequest{Id: link.Id})
		return err
	})
	r.check(os.WriteFile(r.path("note.txt"), []byte("hunter2"), 0o644))
	admin("SetSecret", "secret", "secret", "set", "merger-plan", "--file", r.path("note.txt"))
	admin("DeleteSecret", "secret", "secret", "delete", "merger-plan")
	admin("Drain", "draining", "drain", "m2")
	admin("Undrain", "undrained", "undrain", "m2")
	r.borglets["m2"].Kill()
	admin("Forget", "forgotten", "forget", "m2")
	admin("RemoveMaster", "master", "master", "remove", second.address)

	jobs := func(word string) string {
		return r.jobFile(`
service(name = "web", command = "echo hunter2 %s; gate never", env = {"KEY": "hunter2-%[1]s"}, packages = ["note.txt"], update = rollout(canaries = 1), replicas = 2)
batch(name = "once", command = "true", volumes = [volume("data")])
batch(name = "nightly", command = "true", cron = schedule("0 0 1 1 *", keep = 1))`, word)
	}
	admin("UploadPackage", "package", "up", jobs("a"))
	admin("Exec", "exec", "exec", "web/0", "--", "echo", "hunter2")
	admin("Submit", "submitted", "up", "--detach", "--yes", jobs("b"))
	admin("Steer", "rollout", "pause", "web")
	admin("Rollback", "submitted", "rollback", "web", "--yes")
	admin("Restart", "rollout", "restart", "web/0", "--detach")
	admin("Scale", "scaled", "scale", "web", "1")
	admin("Stop", "down", "down", "web", "--detach")
	admin("Rerun", "rerun", "rerun", "once")
	admin("DeleteVolume", "volume", "volume", "delete", "data")
	admin("Trigger", "fired", "trigger", "nightly")
	admin("Backup", "backup", "backup", r.path("cell.backup"))
	for _, method := range methodsByService()[api.Master_ServiceDesc.ServiceName] {
		if _, name, _ := strings.Cut(method[1:], "/"); covered[name] == changesNothing.MatchString(name) {
			t.Errorf("this test must either show the event of %s, or list it in changesNothing", name)
		}
	}

	private := []string{"merger-plan", token.Status.Id, link.Id}
	wantText(t, r.borgcfg("get", "events", "--limit", "1000"), append(private, "version 2, 2 tasks; changed command, env")...)
	for _, user := range []string{"vic", "ann"} {
		seen := r.expect(0, r.as(user, "get", "events", "--limit", "1000", "-o", "json"))
		for _, text := range append(private, "hunter2") {
			if strings.Contains(seen, text) {
				t.Errorf("%s sees %s", user, text)
			}
		}
	}

	// The cell keeps one ended run when the next starts, and the history has the one before.
	first := r.jobs("nightly")[0].Cron.Recent[0].Run
	r.awaitEnd(first)
	r.borgcfg("trigger", "nightly")
	r.borgcfg("trigger", "nightly")
	r.await("the first run is forgotten", func() bool { return r.jobs("nightly")[0].Cron.Recent[0].Run != first })
	wantText(t, r.expect(1, r.Command("borgcfg", "status", first)), "borgcfg get events "+first)
	wantText(t, r.borgcfg("get", "events", first), "1 task succeeded")
	wantText(t, r.expect(1, r.Command("borgcfg", "get", "events", "never")), "there is no job admin/never")

	page, err := os.ReadFile("../../docs/history.md")
	r.check(err)
	for _, line := range regexp.MustCompile(`(?m)^borgcfg .*`).FindAllString(string(page), -1) {
		r.paste("admin", line)
	}
	for _, word := range slices.Concat(cell.EventKinds(), cell.EventCauses()) {
		wantText(t, string(page), "`"+word+"`")
	}
	if found := r.borgcfg("get", "events", "--machine", "m2", "--actor", "admin", "--kind", "draining,forgotten", "--since", "1h"); strings.Count(found, " m2 ") != 2 {
		t.Errorf("the filters found\n%s", found)
	}
	wantText(t, r.borgcfg("get", "events", "--until", "1h"), "No events")
	wantText(t, r.expect(2, r.Command("borgcfg", "get", "events", "--kind", "evict")), "evicted")
	wantText(t, r.expect(2, r.Command("borgcfg", "get", "events", "--since", "1h", "--until", "2h")), "the period is empty")
}

func TestMastersForgetAlikeAndStatusOutlastsThem(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	r.Master.Kill()
	r.restartMaster("--history-size", "64KiB")
	small := []string{"--history-size", "64KiB"}
	all := []*replica{{r.Master, "master", r.Admin.Masters[0]}, r.addReplica("second", small...), r.addReplica("third", small...)}
	r.awaitMasters(all...)
	r.startBorglet("m1")
	r.borgcfg("up", r.jobFile(`batch(name = "early", command = "true")`))
	all[2].Kill()
	r.followAdvice("admin", "master_down")
	r.borgcfg("up", r.jobFile(`batch(name = "flood", command = "true", replicas = 150, cpu = 0.01, ram = "8MiB")`))
	r.await("the first placement is forgotten", func() bool { return countKind(r.retrying().events("early"), "placed") == 0 })
	if early := r.events("early"); countKind(early, "submitted") != 1 || countKind(early, "succeeded") != 1 {
		t.Errorf("the flood left only %v", early)
	}

	r.startReplica(all[2])
	r.awaitMasters(all...)
	through := []*rig{r.through(all[0]), r.through(all[1]), r.through(all[2])}
	r.await("all give one answer", func() bool { // The leader may be about to trim once more.
		want := through[0].events("")
		return countKind(want, "exited") > 0 && !slices.ContainsFunc(through[1:], func(other *rig) bool {
			return !slices.EqualFunc(other.events(""), want, func(a, b *api.EventStatus) bool { return proto.Equal(a, b) })
		})
	})

	all[0].Kill()
	all[1].Kill()
	wantText(t, r.expect(5, r.Command("borgcfg", "status")), "CRITICAL   The cell has no majority, with 1 of 3 masters running. Start 1 master more",
		fmt.Sprintf("%s: connection refused", all[0].address), fmt.Sprintf("%s: running, but", all[2].address))
}
