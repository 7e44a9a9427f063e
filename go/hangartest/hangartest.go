// Package hangartest gives Go tests a real Kubernetes cluster, by calling the hangar command.
package hangartest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Cluster lasts until it is stopped, or until this process ends in any way.
type Cluster struct {
	// Admin may do anything, and meets no faults.
	Admin *rest.Config
	// Config is for the program under test. --service-account and --chaos apply to it.
	Config *rest.Config
	// WebhookPort and WebhookCertDir say where to serve. They are set with --webhooks.
	WebhookPort    int
	WebhookCertDir string

	run      *exec.Cmd
	requests io.WriteCloser
	answers  *json.Decoder
	asking   sync.Mutex
}

type answer struct {
	Error           string
	Text            string
	AdminKubeconfig string
	Kubeconfig      string
	WebhookPort     int
	WebhookCertDir  string
}

// Start creates a cluster. Its arguments are options of `hangar run`.
func Start(options ...string) (*Cluster, error) {
	command := []string{"--", "hangar", "task", "go-test"}
	run := exec.Command("hangar", slices.Concat([]string{"run"}, options, command)...)
	run.Stderr = os.Stderr
	requests, err := run.StdinPipe()
	if err != nil {
		return nil, err
	}
	answers, err := run.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := run.Start(); err != nil {
		return nil, fmt.Errorf("cannot run hangar; install it and check PATH: %w", err)
	}
	cluster := &Cluster{run: run, requests: requests, answers: json.NewDecoder(answers)}
	if err := cluster.connect(); err != nil {
		return nil, errors.Join(err, cluster.Stop())
	}
	return cluster, nil
}

func (c *Cluster) connect() error {
	described, err := c.ask("describe")
	if err != nil {
		return err
	}
	c.WebhookPort, c.WebhookCertDir = described.WebhookPort, described.WebhookCertDir
	if c.Admin, err = clientcmd.BuildConfigFromFlags("", described.AdminKubeconfig); err != nil {
		return err
	}
	if c.Config, err = clientcmd.BuildConfigFromFlags("", described.Kubeconfig); err != nil {
		return err
	}
	c.Admin.QPS, c.Config.QPS = -1, -1 // client-go's default of 5 would slow the tests.
	return nil
}

func (c *Cluster) ask(request string) (answer, error) {
	c.asking.Lock()
	defer c.asking.Unlock()
	var got answer
	_, err := fmt.Fprintln(c.requests, request)
	if err == nil {
		err = c.answers.Decode(&got)
	}
	if err != nil {
		return got, fmt.Errorf("hangar has ended; see its output above: %w", err)
	}
	if got.Error != "" {
		return got, errors.New(got.Error)
	}
	return got, nil
}

// Reset returns the cluster to the state that it had at the first call of Reset or Clean.
func (c *Cluster) Reset() error {
	_, err := c.ask("reset")
	return err
}

// Settle returns once nothing has been written for a moment, or else says who keeps writing.
func (c *Cluster) Settle() error {
	_, err := c.ask("settle")
	return err
}

// Clean resets the cluster and returns Admin. If the test fails, it logs the diagnosis.
// Tests that call it must not run in parallel.
func (c *Cluster) Clean(t testing.TB) *rest.Config {
	t.Helper()
	if err := c.Reset(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if !t.Failed() {
			return
		}
		if diagnosis, err := c.ask("diagnose"); err != nil {
			t.Log(err)
		} else {
			t.Log("Hangar's diagnosis:\n" + diagnosis.Text)
		}
	})
	return rest.CopyConfig(c.Admin)
}

// Stop removes the cluster.
func (c *Cluster) Stop() error {
	c.requests.Close()
	return c.run.Wait()
}
