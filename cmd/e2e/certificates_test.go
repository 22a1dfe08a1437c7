//go:build linux

package e2e_test

import (
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/cell/identity/identitytest"
)

const (
	fourMonthsOld = identity.Lifetime - 4*31*cell.Day
	longExpired   = -3 * identity.Lifetime
)

// age leaves the certificate in a file so long to live, and the rest as it is.
func (r *rig) age(path string, left time.Duration) {
	r.t.Helper()
	text, err := os.ReadFile(path)
	r.check(err)
	credentials, err := identity.LoadCredentials(path)
	r.check(err)
	aged := identitytest.Expiring(r.t, r.authority(), credentials.Certificate, time.Now().Add(left))
	r.check(os.WriteFile(path, []byte(strings.Replace(string(text), strconv.Quote(credentials.Certificate), strconv.Quote(aged), 1)), 0o600))
	if r.fresh(path) {
		r.t.Fatalf("%s has not aged", path)
	}
}

func (r *rig) fresh(path string) bool {
	r.t.Helper()
	credentials, err := identity.LoadCredentials(path)
	r.check(err)
	return !identity.RenewalDue(identitytest.Parse(r.t, credentials.Certificate).NotAfter)
}

// soonestExpiry reads the metric for a kind of certificate.
func (r *rig) soonestExpiry(kind identity.Kind) time.Time {
	r.t.Helper()
	about, err := r.Client.Describe(r.ctx, &api.DescribeRequest{})
	r.check(err)
	_, body, err := r.get(&http.Transport{TLSClientConfig: r.showing(r.Admin, "")}, "https://"+about.Masters[0].HttpAddress+"/metrics", "")
	r.check(err)
	match := regexp.MustCompile(`borg_certificate_expiry_timestamp_seconds\{kind="` + string(kind) + `"\} (\S+)`).FindStringSubmatch(body)
	if match == nil {
		r.t.Fatalf("the metrics say nothing of a %s's certificate", kind)
	}
	seconds, err := strconv.ParseFloat(match[1], 64)
	r.check(err)
	return time.Unix(int64(seconds), 0)
}

func TestAMachineThatWasOffForYearsIsRenewedAndRunsTasks(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	r.startBorglet("m1")
	file, key := r.path("m1", "enrolment.json"), r.credentialsOf("m1").Key
	r.check(os.WriteFile(r.path("greeting"), []byte("hello"), 0o644))
	for i, flags := range [][]string{nil, {"--listen", r.address(1)}} {
		r.borglets["m1"].Kill()
		r.age(file, longExpired)
		r.startBorglet("m1", flags...)
		r.borgcfg("up", r.jobFile(`batch(name = "work-%d", command = "grep hello greeting", packages = [%q])`, i, r.path("greeting")))
		r.await("it is renewed", func() bool { return r.fresh(file) && !identity.RenewalDue(r.soonestExpiry(identity.Machine)) })
	}
	// This connection checks the dates, which a master's does not.
	master := r.issue(r.authority(), identity.Master, "borgmaster")
	_, err := api.NewBorgletClient(r.dial(r.machines("m1")[0].Address, "m1"+identity.MachineServerSuffix, master)).Describe(r.ctx, &api.DescribeMachineRequest{})
	if err != nil || r.credentialsOf("m1").Key != key {
		t.Errorf("the machine does not show a new certificate for its old key: %v", err)
	}
}

func (r *rig) authority() []byte {
	r.t.Helper()
	authority, err := os.ReadFile(r.path("master", "ca-key.pem"))
	r.check(err)
	return authority
}

func TestARenewalThatKeepsFailingIsShownAndTriedAgain(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	r.startBorglet("m1")
	r.borglets["m1"].Kill()
	r.Master.Kill()
	file := r.path("m1", "enrolment.json")
	r.age(file, fourMonthsOld)
	r.startBorglet("m1")
	r.check(os.Remove(file))
	r.check(os.Mkdir(file, 0o700)) // Not even root can put a file in its place.
	r.restartMaster()

	noted := func() bool {
		return slices.ContainsFunc(r.machines("m1")[0].Notes, func(note string) bool { return strings.Contains(note, "cannot be renewed") })
	}
	r.await("the failure is noted", noted)
	wantText(t, r.borgcfg("get", "machines"), "its certificate, which ends on "+r.soonestExpiry(identity.Machine).UTC().Format(time.DateOnly), "enrolment.json")
	if !identity.RenewalDue(r.soonestExpiry(identity.Machine)) || identity.RenewalDue(r.soonestExpiry(identity.Master)) {
		t.Error("the metric does not show that only the machine is due")
	}
	r.check(os.Remove(file))
	r.await("the note is gone", func() bool { return !noted() })
	if !r.fresh(file) {
		t.Error("the certificate is still the old one")
	}
}

func TestAUsersCredentialsAreRenewedInPassing(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	key, file := r.addUser("vic", "viewer").Key, r.configOf("vic")
	usual := r.expect(0, r.as("vic", "get", "jobs"))
	r.age(file, fourMonthsOld)

	r.check(os.Chmod(file, 0o400))
	if output := r.expect(0, r.as("vic", "get", "jobs")); output != usual || r.fresh(file) {
		t.Errorf("a read-only file was not left alone in silence:\n%s", output)
	}

	r.check(os.Chmod(file, 0o600))
	r.check(os.Symlink(file, r.configOf("link")))
	r.await("it is renewed", func() bool { return r.expect(0, r.as("link", "get", "jobs")) == usual && r.fresh(file) })
	renewed, err := identity.LoadCredentials(file)
	r.check(err)
	if renewed.Key != key {
		t.Error("the file has another key")
	}
	other, err := identity.NewKey()
	r.check(err)
	if _, err := r.Client.Renew(r.ctx, &api.RenewRequest{PublicKey: other.Public}); err == nil {
		t.Error("a user got a certificate for another key")
	}
	r.expect(0, r.as("vic", "get", "jobs"))
}

func TestExpiredUsersAreToldTheWayBackAndItWorks(t *testing.T) {
	t.Parallel()
	r, masters := newReplicatedCell(t)
	r.retrying().addUser("ann", "user")
	r.age(r.configOf("ann"), longExpired)
	wantText(t, r.expect(3, r.as("ann", "get", "jobs")), "expired", "borgcfg user add ann", "borgcfg login", "borgmaster admin-token")
	expired, err := identity.LoadCredentials(r.configOf("ann"))
	r.check(err)
	if _, err := api.NewMasterClient(r.dialMaster(expired)).Describe(r.ctx, &api.DescribeRequest{}); err == nil {
		t.Error("the master takes an expired certificate")
	}

	// With the founding master and its admin.json gone too, nobody is left who could invite her.
	masters[0].Kill()
	r.check(os.Remove(r.AdminFile()))
	_, followers := r.leaderOf(masters[1:])
	token := regexp.MustCompile(`borg1_\S+`)
	r.expect(0, r.as("admin", "login", token.FindString(r.expect(0, r.Command("borgmaster", "admin-token", "--dir", r.path(followers[0].folder))))))
	r.expect(0, r.as("ann", "login", token.FindString(r.borgcfg("user", "add", "ann"))))
	r.expect(0, r.as("ann", "get", "jobs"))
}

func TestAMasterThatWasOffForYearsRenewsTheAdminsFile(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	r.Master.Kill()
	r.age(r.AdminFile(), longExpired)
	r.restartMaster()
	r.borgcfg("get", "users")
}
