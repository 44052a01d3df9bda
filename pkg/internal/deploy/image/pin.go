package image

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	utilversion "k8s.io/apimachinery/pkg/util/version"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

const (
	// pinLabel has containerd report an image as pinned, which exempts it from the kubelet's garbage collection.
	pinLabel   = "io.cri-containerd.pinned=pinned"
	ctrTimeout = 5 * time.Second
)

// PinningVersions names the releases of containerd that heed a label set after the import.
const PinningVersions = "1.6.25, 1.7.10 or later"

var serverVersion = regexp.MustCompile(`Server:\s+Version:\s+(\S+)`)

// Local lists the images of a host's pods that no registry serves, so that the kubelet could not pull them again.
func Local(cfg *api.Cluster, host string) []string {
	if cfg.Runtime != api.RuntimeStaticPod {
		return nil
	}
	images := []string{cfg.GatewayImage}
	if host != api.BootstrapName {
		images = append(images, cfg.Image)
	}
	return slices.DeleteFunc(slices.Compact(images), func(name string) bool { return !strings.HasPrefix(name, "localhost/") })
}

// Pin keeps an image in this machine's containerd while no pod uses it.
func Pin(ctx context.Context, name string) error {
	_, err := ctr(ctx, "images", "label", name, pinLabel)
	return err
}

// PinCommand returns the shell command that does what Pin does.
func PinCommand(name string) string { return "ctr -n k8s.io images label " + name + " " + pinLabel }

// Find reports whether this machine's containerd has an image, and whether that is labelled as pinned.
func Find(ctx context.Context, name string) (present, pinned bool, err error) {
	out, err := ctr(ctx, "images", "list", fmt.Sprintf("name==%q", name))
	return slices.Contains(strings.Fields(out), name), strings.Contains(out, pinLabel), err
}

// Containerd returns the version of this machine's containerd, and whether it is one of PinningVersions.
func Containerd(ctx context.Context) (version string, pins bool, err error) {
	out, err := ctr(ctx, "version")
	if err != nil {
		return "", false, err
	}
	match := serverVersion.FindStringSubmatch(out)
	if match == nil {
		return "", false, errors.New(`"ctr version" names no server`)
	}
	pins, err = heedsPins(match[1])
	return match[1], pins, err
}

func heedsPins(version string) (bool, error) {
	v, err := utilversion.ParseGeneric(version)
	if err != nil {
		return false, err
	}
	if v.Major() == 1 && v.Minor() == 6 {
		return v.Patch() >= 25, nil
	}
	return v.AtLeast(utilversion.MustParseGeneric("1.7.10")), nil
}

// ctr works in the kubelet's namespace. It finds containerd by $CONTAINERD_ADDRESS, or else at its usual socket.
func ctr(ctx context.Context, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, ctrTimeout)
	defer cancel()
	out, err := exec.CommandContext(ctx, "ctr", append([]string{"--connect-timeout", "2s", "-n", "k8s.io"}, args...)...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && len(exit.Stderr) > 0 {
		err = errors.New(strings.TrimSpace(string(exit.Stderr)))
	}
	return string(out), err
}
