//go:build linux

package e2e_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/chromedp/chromedp"
)

// browser is one tab of a headless Chromium. Its methods end the test if they fail.
type browser struct {
	*rig
	tab context.Context
}

func findChromium() (string, error) { return exec.LookPath("chromium") }

func (r *rig) startBrowser(program string) *browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(program), chromedp.UserDataDir(r.path("chromium")), chromedp.Env("HOME="+r.path("home")),
		chromedp.DisableGPU, chromedp.IgnoreCertErrors, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	allocator, quit := chromedp.NewExecAllocator(r.ctx, options...)
	tab, _ := chromedp.NewContext(allocator)
	r.t.Cleanup(quit)
	return &browser{r, tab}
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	b.check(chromedp.Do(b.tab, steps...))
}

// open goes to a URL as if the user had typed it.
func (b *browser) open(url string) {
	b.t.Helper()
	b.do(chromedp.Navigate(url))
}

// eval returns, as a string, the value of a JavaScript expression or of its promise.
func (b *browser) eval(format string, args ...any) string {
	b.t.Helper()
	value, err := chromedp.Run(b.tab, chromedp.Evaluate[string]("Promise.resolve("+fmt.Sprintf(format, args...)+").then(String)", chromedp.EvalAwaitPromise))
	b.check(err)
	return value
}

// awaitText waits until an element shows all the parts.
func (b *browser) awaitText(selector string, parts ...string) {
	b.t.Helper()
	var text string
	for _, part := range parts {
		if !b.poll(func() bool {
			// It fails while one document replaces another.
			now, err := chromedp.Run(b.tab, chromedp.Evaluate[string](fmt.Sprintf(`document.querySelector(%q)?.innerText ?? "(missing) " + document.body.innerText`, selector)))
			if err == nil {
				text = now
			}
			return !strings.HasPrefix(text, "(missing)") && strings.Contains(text, part)
		}) {
			b.t.Fatalf("%s never showed %q, but:\n%s", selector, part, text)
		}
	}
}

func (b *browser) follow(linkText string) {
	b.t.Helper()
	b.awaitText("#app", linkText)
	b.eval(`[...document.links].find((a) => a.innerText == %q).click()`, linkText)
}

func (b *browser) press(keys string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys))
}
