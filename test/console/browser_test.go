package console

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

var screenshots = flag.String("screenshots", "", "`directory` for pictures of the pages, in light, in dark and at a phone's width")

// hostile is what a tenant writes where text is expected. No page may ever have an element of its class.
const hostile = `"'></textarea></title><img class=injected src=x onerror=alert(1)>`

// startChromium returns a context of one browser, which can reach nothing but loopback.
func startChromium(t *testing.T) context.Context {
	path := kit.OnPath(t, "chromium")
	ctx, stop := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.IgnoreCertErrors, chromedp.DisableGPU, chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.StartTimeout(time.Minute),
		// A new process for each page would take most of the tests' time.
		chromedp.Flag("disable-site-isolation-trials", true), chromedp.Flag("disable-back-forward-cache", true),
		chromedp.Flag("disable-features", "Translate,RenderDocument,ProactivelySwapBrowsingInstance,SpareRendererForSitePerProcess"))...)
	t.Cleanup(stop)
	ctx, closeBrowser := chromedp.NewContext(ctx)
	t.Cleanup(closeBrowser)
	kit.Must(t, chromedp.Do(ctx))
	return ctx
}

// tab has cookies of its own. Its test fails if a script throws, or a page breaks the content security policy.
type tab struct {
	t   *testing.T
	ctx context.Context
	// server is the address that open is relative to.
	server string
}

func newTab(t *testing.T, browser context.Context, server string) *tab {
	ctx, closeTab := chromedp.NewContext(browser, chromedp.WithNewBrowserContext())
	b := &tab{t, ctx, server}
	kit.Must(t, chromedp.Do(ctx, chromedp.EmulateViewport(1280, 800)))
	_, err := chromedp.Call(ctx, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true})
	kit.Must(t, err)
	var listening sync.WaitGroup
	messages := chromedp.Console(ctx)
	listening.Go(func() {
		for message, err := range messages {
			if err != nil {
				return
			} else if message.IsException() || message.Source == "security" {
				t.Errorf("%s: %s", message.URL, message.Text)
			}
		}
	})
	t.Cleanup(func() { closeTab(); listening.Wait() })
	return b
}

// signedIn returns a tab that has followed the link of coppice console, which leads to the client's workspace.
func signedIn(browser context.Context, c *kit.Client) *tab {
	link := strings.TrimSpace(commandOf(c).Run("", "console", "--print"))
	server, page, _ := strings.Cut(link, "/console")
	return newTab(c.T.(*testing.T), browser, server).open(page)
}

func (b *tab) within(run func(context.Context) error) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, kit.Patience)
	defer cancel()
	if err := run(ctx); err != nil {
		text, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string]("location.href + '\\n' + document.body.innerText"))
		b.t.Fatalf("%v, at %s", err, text)
	}
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) *tab {
	b.t.Helper()
	b.within(func(ctx context.Context) error { return chromedp.Do(ctx, steps...) })
	return b
}

func (b *tab) eval(expression string) (result string) {
	b.t.Helper()
	b.within(func(ctx context.Context) (err error) {
		result, err = chromedp.Run(ctx, chromedp.Evaluate[string]("String("+expression+")"))
		return err
	})
	return result
}

// load runs steps that lead to another page, and checks what must hold of every page.
func (b *tab) load(steps ...chromedp.Action[chromedp.Void]) *tab {
	b.t.Helper()
	b.within(func(ctx context.Context) error {
		_, err := chromedp.RunResponse(ctx, steps...)
		return err
	})
	faults := b.eval(`location.pathname.startsWith("/console") ? [...document.querySelectorAll(".injected"),
		...[...document.querySelectorAll("input:not([type=hidden]), select, textarea")].filter(c => !c.labels.length && !c.ariaLabel),
	].map(e => e.outerHTML) : ""`)
	if faults != "" {
		b.t.Errorf("%s has markup of a tenant's, or controls without labels: %s", b.eval("location"), faults)
	}
	return b
}

func (b *tab) open(page string) *tab {
	b.t.Helper()
	return b.load(chromedp.Navigate(b.server + "/console" + page))
}

// named is the first link or button that has the text or the label.
func named(name string) chromedp.JSPath {
	return chromedp.JSPath(fmt.Sprintf(
		`[...document.querySelectorAll("a, button, label")].find(e => e.ariaLabel === %q || e.innerText.trim() === %[1]q)`, name))
}

// follow presses Enter on a link or a button, and waits for the next page. The tests so show that all works by keyboard.
func (b *tab) follow(name string) *tab {
	b.t.Helper()
	return b.load(chromedp.Focus(named(name)), chromedp.KeyEvent("\r"))
}

// press is follow for what stays on the page.
func (b *tab) press(name string) *tab {
	b.t.Helper()
	return b.do(chromedp.Focus(named(name)), chromedp.KeyEvent("\r"))
}

// choose presses the space bar on a radio button.
func (b *tab) choose(selector string) *tab {
	b.t.Helper()
	return b.do(chromedp.Focus(chromedp.CSS(selector)), chromedp.KeyEvent(" "))
}

// fill replaces the text of a control.
func (b *tab) fill(selector, text string) *tab {
	b.t.Helper()
	b.do(chromedp.Focus(chromedp.CSS(selector))).eval("document.activeElement.select()")
	b.within(func(ctx context.Context) error {
		_, err := chromedp.Call(ctx, input.InsertText, input.InsertTextParams{Text: text})
		return err
	})
	return b
}

// enter sends the form that has the focus.
func (b *tab) enter() *tab {
	b.t.Helper()
	return b.load(chromedp.KeyEvent("\r"))
}

// until waits for the text of a part of the page to be as wanted. That of a control is its value.
func (b *tab) until(selector string, has bool, texts []string) *tab {
	b.t.Helper()
	kit.Eventually(b.t, func() error {
		got, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](fmt.Sprintf(
			`(e => (e.value ?? e.innerText).replace(/\s+/g, " "))(document.querySelector(%q))`, selector)))
		for _, text := range texts {
			if err == nil && strings.Contains(got, text) != has {
				err = fmt.Errorf("having %q should be %v: %s", text, has, got)
			}
		}
		if err != nil {
			return fmt.Errorf("%s: %w", selector, err)
		}
		return nil
	})
	return b
}

func (b *tab) sees(selector string, texts ...string) *tab {
	b.t.Helper()
	return b.until(selector, true, texts)
}

func (b *tab) lacks(selector string, texts ...string) *tab {
	b.t.Helper()
	return b.until(selector, false, texts)
}

// looks checks that the page fits a phone, and takes its pictures if those are wanted.
func (b *tab) looks(name string) *tab {
	b.t.Helper()
	shoot := func(variant, scheme string) {
		if *screenshots == "" {
			return
		}
		b.within(func(ctx context.Context) error {
			_, errScheme := chromedp.Call(ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
				Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
			})
			picture, err := chromedp.Run(ctx, chromedp.FullScreenshot(100))
			return errors.Join(errScheme, err, os.WriteFile(filepath.Join(*screenshots, name+variant+".png"), picture, 0o600))
		})
	}
	shoot("-dark", "dark")
	shoot("", "light")
	b.do(chromedp.EmulateViewport(360, 740))
	if excess := b.eval("document.documentElement.scrollWidth - document.documentElement.clientWidth"); excess != "0" {
		b.t.Errorf("the page %s is %s pixels wider than a phone", name, excess)
	}
	shoot("-phone", "light")
	return b.do(chromedp.EmulateViewport(1280, 800))
}
