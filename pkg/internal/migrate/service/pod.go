package service

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Pod is a static pod. It is stopped by giving its manifest a name that the kubelet ignores.
type Pod struct {
	Manifest string
	Kind     Kind
}

func (p Pod) String() string { return "the static pod " + p.Manifest }

// stopped is where the manifest lies while the pod is stopped.
func (p Pod) stopped() string {
	return filepath.Join(filepath.Dir(p.Manifest), "."+filepath.Base(p.Manifest)+".stopped")
}

// file is where the manifest lies now.
func (p Pod) file() string {
	if _, err := os.Lstat(p.Manifest); err == nil {
		return p.Manifest
	}
	return p.stopped()
}

func (p Pod) Define(_ context.Context, write func(path string) error) error { return write(p.file()) }

func (p Pod) Defined(context.Context) bool {
	_, err := os.Stat(p.file())
	return err == nil
}

func (p Pod) Start(context.Context) error { return rename(p.file(), p.Manifest) }

func (p Pod) Stop(ctx context.Context) error {
	if err := rename(p.file(), p.stopped()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return wake.Until(ctx, PollInterval, func() error {
		if p.Running(ctx) {
			return fmt.Errorf("%s still runs; check that the kubelet does", p)
		}
		return nil
	})
}

func (p Pod) Running(context.Context) bool { return p.Kind.Runs() }

func (p Pod) Remove(ctx context.Context) error {
	if err := p.Stop(ctx); err != nil {
		return err
	}
	return os.RemoveAll(p.stopped())
}

func rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return atomicfile.SyncDir(filepath.Dir(to))
}

// Read describes the pod, whether or not it is stopped.
func (p Pod) Read() (state.Program, error) {
	program, err := ReadPod(p.file())
	program.Manifest = p.Manifest
	return program, err
}

// Spec returns the manifest's content. It has at least one container, and the first is taken for the program.
func (p Pod) Spec() (*corev1.Pod, error) { return readManifest(p.file()) }

// Edit rewrites the manifest, unless change leaves it as it is. The file loses its comments.
func (p Pod) Edit(change func(*corev1.Pod)) error {
	pod, err := p.Spec()
	if err != nil {
		return err
	}
	before := pod.DeepCopy()
	change(pod)
	if reflect.DeepEqual(pod, before) {
		return nil
	}
	text, err := yaml.Marshal(pod)
	if err != nil {
		return err
	}
	return atomicfile.Write(p.file(), text, atomicfile.Secret)
}

func readManifest(path string) (*corev1.Pod, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var pod corev1.Pod
	if err := yaml.Unmarshal(text, &pod); err != nil {
		return nil, fmt.Errorf("%s is not a pod's manifest: %w", path, err)
	}
	if len(pod.Spec.Containers) == 0 {
		return nil, fmt.Errorf("%s is not a pod's manifest: it has no container", path)
	}
	return &pod, nil
}

// ReadPod describes the program in a manifest.
func ReadPod(manifest string) (state.Program, error) {
	pod, err := readManifest(manifest)
	if err != nil {
		return state.Program{}, err
	}
	c := pod.Spec.Containers[0]
	p := state.Program{Manifest: manifest, Args: commandOf(c)}
	var environment []string
	for _, v := range c.Env {
		environment = append(environment, v.Name+"="+v.Value)
	}
	p.Flags = ReadFlags(p.Args, environment, func(path string) ([]byte, error) { return os.ReadFile(onHost(pod, path)) })
	for i, f := range p.Flags {
		if isPath(f) {
			p.Flags[i].Value = onHost(pod, f.Value)
		}
	}
	var user *int64
	if s := pod.Spec.SecurityContext; s != nil {
		user = s.RunAsUser
	}
	if s := c.SecurityContext; s != nil && s.RunAsUser != nil {
		user = s.RunAsUser
	}
	p.Unprivileged = user != nil && *user != 0
	return p, nil
}

// commandOf lets the container's name stand for its image's entry point.
func commandOf(c corev1.Container) []string {
	if len(c.Command) == 0 {
		return append([]string{c.Name}, c.Args...)
	}
	return slices.Concat(c.Command, c.Args)
}

// onHost returns the host's path for one in the pod's container.
func onHost(pod *corev1.Pod, path string) string {
	host, longest := path, 0
	for _, m := range pod.Spec.Containers[0].VolumeMounts {
		i := slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == m.Name && v.HostPath != nil })
		if rest, err := filepath.Rel(m.MountPath, path); err == nil && filepath.IsLocal(rest) && i >= 0 && len(m.MountPath) > longest {
			host, longest = filepath.Join(pod.Spec.Volumes[i].HostPath.Path, m.SubPath, rest), len(m.MountPath)
		}
	}
	return host
}

// SetFlags sets flags of the pod's program.
func SetFlags(pod *corev1.Pod, flags ...state.Flag) {
	c := &pod.Spec.Containers[0]
	switch args := WithFlags(commandOf(*c), flags); {
	case slices.Equal(args, commandOf(*c)):
	case len(c.Command) == 0:
		c.Args = args[1:]
	default:
		c.Command, c.Args = args, nil
	}
}

// Mount shows a directory of the host at the same path in the pod, unless the pod sees it there already.
func Mount(pod *corev1.Pod, name, dir string, readOnly bool) {
	c := &pod.Spec.Containers[0]
	if slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return strings.HasPrefix(dir+"/", filepath.Clean(m.MountPath)+"/") }) {
		return
	}
	c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: dir, ReadOnly: readOnly})
	source := &corev1.HostPathVolumeSource{Path: dir, Type: new(corev1.HostPathDirectoryOrCreate)}
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: source}})
}

// Unmount removes the volumes that show that directory of the host.
func Unmount(pod *corev1.Pod, dir string) {
	c := &pod.Spec.Containers[0]
	pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		shows := v.HostPath != nil && filepath.Clean(v.HostPath.Path) == dir
		c.VolumeMounts = slices.DeleteFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return shows && m.Name == v.Name })
		return shows
	})
}
