//go:build linux

package e2e_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp/kb"
)

// markup would add an element, wherever in a page it were left unescaped.
const (
	planted = `<img id=planted src=x>`
	markup  = `"'></textarea></title>` + planted
)

var loginLink = regexp.MustCompile(`(https?://127\.0\.0\.1:\d+)/login/\S*#[0-9a-f]{32}\n`)

// linkIn returns the login link that borgcfg has printed, and its origin.
func (r *rig) linkIn(output string) (link, origin string) {
	r.t.Helper()
	match := loginLink.FindStringSubmatch(output)
	if match == nil {
		r.t.Fatalf("there is no login link in:\n%s", output)
	}
	return strings.TrimSpace(match[0]), match[1]
}

// One cell and one browser serve for all of this, since they take most of its time.
func TestSigmaInABrowser(t *testing.T) {
	t.Parallel()
	program, err := findChromium()
	if err != nil {
		t.Skipf("it needs Chromium: %v", err)
	}
	r, masters := newReplicatedCell(t)
	r.startBorglet("m1", "--attr", "zone=a", "--attr", "note="+markup)
	r.borgcfg("up", "--detach", r.jobFile(`
service(name = "talker", labels = {"note": %q}, env = {"NOTE": %[1]q},
    command = 'printf "%%s\\033[31m\\n" "$NOTE"; gate second; echo second line >&2; gate third; echo third line; gate never')
service(name = "huge", command = "true", ram = "1TiB")
batch(name = "broken", command = ["/" + %[1]q + "\033[2J"])`, markup))
	b := r.startBrowser(program)

	origin := b.logsInOnceWithALink()
	b.findsWhyAJobIsPending()
	b.followsALog(origin)
	b.showsHostileTextAsText(origin)
	b.answersQueries(origin)
	b.ignoresOtherOrigins(origin)
	b.logsOut(origin)
	b.keepsToTheUsersRights()
	b.outlivesAMasterThroughTheRelay(masters)
}

func (b *browser) logsInOnceWithALink() (origin string) {
	link, origin := b.linkIn(b.borgcfg("ui"))
	b.open(origin + "/jobs")
	b.awaitText("main", "Log in to Sigma", "borgcfg ui")
	b.open(link)
	b.awaitText("main", "Cell local", "1 of 1 up")
	if at := b.eval("location.href"); at != origin+"/" {
		b.t.Errorf("the address bar shows %s", at)
	}
	session := b.eval(`localStorage.getItem("session")`)
	b.eval(`localStorage.clear()`)
	b.open(link)
	b.awaitText("#reason", "has been used")
	b.eval(`localStorage.setItem("session", %q)`, session)
	b.open(origin)
	return origin
}

func (b *browser) findsWhyAJobIsPending() {
	b.awaitText("main", "Cell local")
	b.press("gj")
	b.awaitText("h1", "Jobs")
	b.follow("admin/huge")
	b.awaitText("#why", "Why it is pending", "1TiB", "What would help")
}

func (b *browser) followsALog(origin string) {
	b.open(origin + "/jobs/admin/talker")
	b.awaitText("#log", markup+`\x1b[31m`)
	b.openGate("second")
	b.awaitText("#log .stderr", "second line")
}

func (b *browser) showsHostileTextAsText(origin string) {
	b.awaitEnd("broken")
	for path, parts := range map[string][]string{
		"/jobs/admin/talker":   {"note=" + markup},
		"/jobs/admin/broken":   {planted + `\x1b[2J`},
		"/jobs/admin/broken/0": {planted + `\x1b[2J`},
		"/history":             {planted + `\x1b[2J`},
		"/?by=note":            {"note " + markup},
		"/machines":            {"note=" + markup},
		"/machines/m1":         {"note=" + markup, "admin/talker/0"},
		"/query?kind=machines": {"note=" + markup},
		"/quota?owner=admin":   {"unlimited"},
	} {
		b.open(origin + path)
		if b.awaitText("main", parts...); b.eval(`document.querySelector("#planted, .card > .problem[role]")?.outerHTML`) != "undefined" {
			b.t.Errorf("%s shows markup or an error:\n%s", path, b.eval("document.body.innerText"))
		}
	}
}

func (b *browser) answersQueries(origin string) {
	b.open(origin + "/jobs")
	b.awaitText("h1", "Jobs")
	b.press("/")
	b.eval(`document.activeElement.select()`) // Unlike a keyboard, chromedp types a key even if the page has taken it.
	b.press(`tasks where state == "pending"` + kb.Enter)
	b.awaitText("#answer", "admin/huge/0", "1 to 1 of 1")
	examples := strings.Fields(b.eval(`[...document.querySelectorAll(".examples a")].map((a) => a.href).join(" ")`))
	kinds := strings.Fields(b.eval(`[...document.querySelectorAll("option")].map((o) => "/query?kind=" + o.value).join(" ")`))
	for _, url := range slices.Concat(examples, kinds, []string{"/query?kind=tokens"}) {
		page := b.eval(`fetch(%q, {headers: {"Sigma-Session": localStorage.getItem("session")}}).then((r) => r.text())`, url)
		if refused := strings.Contains(page, `class="problem"`); refused != strings.HasSuffix(url, "tokens") || !strings.Contains(page, `id="answer"`) {
			b.t.Errorf("%s gave:\n%s", url, page)
		}
	}
	b.open(origin + "/query?where=stat")
	b.awaitText("#answer", "state")
}

// ignoresOtherOrigins plays a task that serves on another port of the master's host, to which cookies would be sent.
func (b *browser) ignoresOtherOrigins(origin string) {
	task := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `<!doctype html><p>cookies: %d</p>`, len(r.Cookies()))
	}))
	defer task.Close()
	b.addUser("mal", "user")
	theirs, _ := b.linkIn(b.expect(0, b.as("mal", "ui")))
	b.open(task.URL)
	b.awaitText("p", "cookies: 0")
	for _, attempt := range []string{
		`fetch("%s/jobs", {credentials: "include"})`,
		`fetch("%s/session", {method: "DELETE", credentials: "include"})`,
		`fetch("%s/session", {method: "POST", headers: {"Sigma-Link": "` + theirs[len(theirs)-32:] + `"}})`,
	} {
		if got := b.eval(attempt+`.then(() => "answered", () => "refused")`, origin); got != "refused" {
			b.t.Errorf("another origin's %s was %s", attempt, got)
		}
	}
	// An object tells, as a frame does not, whether the page came.
	if got := b.eval(`new Promise((settle) => document.body.append(Object.assign(document.createElement("object"),
		{data: %q, type: "text/html", onload: () => settle("framed"), onerror: () => settle("refused")})))`, origin); got != "refused" {
		b.t.Errorf("for another origin Sigma was %s", got)
	}
	b.eval(`setTimeout(() => location.assign(%q))`, theirs)
	b.awaitText("#banner", "Another page sent you")
	b.awaitText(".account", "admin")
}

func (b *browser) logsOut(origin string) {
	session := b.eval(`localStorage.getItem("session")`)
	status := func(path, header, value string) string {
		return b.eval(`fetch(%q, {headers: {%q: %q}}).then((r) => r.status)`, origin+path, header, value)
	}
	if page, api := status("/jobs", "Sigma-Session", session), status("/v1/jobs", "Authorization", "Bearer "+session); page != "200" || api != "401" {
		b.t.Errorf("the session got %s for a page and %s from the API, want 200 and 401", page, api)
	}
	b.eval(`document.querySelector("[data-action=logout]").click()`)
	b.awaitText("#reason", "You have logged out")
	if got := status("/jobs", "Sigma-Session", session); got != "401" {
		b.t.Errorf("after logging out, the session got %s", got)
	}
}

func (b *browser) keepsToTheUsersRights() {
	link, origin := b.linkIn(b.expect(0, b.as("mal", "ui", "admin/talker/0")))
	b.open(link)
	b.awaitText("#log", "only admin and admins")
	b.borgcfg("user", "revoke", "mal")
	b.open(origin)
	b.awaitText("main", "Log in to Sigma")
}

func (b *browser) outlivesAMasterThroughTheRelay(masters []*replica) {
	relay := b.spawn(b.Command("borgcfg", "ui", "--relay", "talker/0"))
	b.awaitOutput(relay, "Ctrl-C")
	link, origin := b.linkIn(relay.Output())
	b.open(link)
	b.awaitText("#log", "second line")
	if got := b.eval(`fetch("%s/v1/jobs").then((r) => r.status)`, origin); got != "401" {
		b.t.Errorf("the relay lends the user's certificate: the API answered %s", got)
	}

	inUse := b.masters()[0].Address
	masters[slices.IndexFunc(masters, func(m *replica) bool { return m.address == inUse })].Kill()
	b.openGate("third")
	b.awaitText("#log", "third line")

	relay.Signal(syscall.SIGINT)
	b.expectExit(0, relay)
	if tokens := b.retrying().borgcfg("get", "tokens"); strings.Contains(tokens, "session") {
		b.t.Errorf("the relay left its session open:\n%s", tokens)
	}
}
