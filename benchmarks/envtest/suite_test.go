// Each test needs a clean cluster. It gets one by restarting envtest, or from Hangar.
package suite

import (
	"flag"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"kubehangar.io/hangartest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

var count = flag.Int("tests", 50, "how many tests to run")

func check(t *testing.T, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

func runSuite(t *testing.T, clean func(*testing.T) *rest.Config) {
	for number := range *count {
		t.Run(fmt.Sprint(number), func(t *testing.T) {
			notes := kubernetes.NewForConfigOrDie(clean(t)).CoreV1().ConfigMaps("default")
			note := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "note"}}
			_, err := notes.Create(t.Context(), note, metav1.CreateOptions{})
			check(t, err) // In a cluster that is not clean, it exists.
		})
	}
}

func TestEnvtest(t *testing.T) {
	runSuite(t, func(t *testing.T) *rest.Config {
		environment, began := &envtest.Environment{}, time.Now()
		config, err := environment.Start()
		check(t, err)
		fmt.Println("started in", time.Since(began).Seconds())
		t.Cleanup(func() { check(t, environment.Stop()) })
		return config
	})
}

func TestHangar(t *testing.T) {
	cluster, err := hangartest.Start()
	check(t, err)
	runSuite(t, func(t *testing.T) *rest.Config { return cluster.Clean(t) })
	check(t, cluster.Stop())
}
