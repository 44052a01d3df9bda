package swap

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/etcdpivot/etcdpivot/pkg/hostetcd"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/service"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/publisher"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	adminKubeconfig = "/etc/kubernetes/admin.conf"
	// formerEtcd is the annotation that keeps the etcd section from before the adoption.
	formerEtcd = "etcdpivot.io/former-etcd"
	// kubeadmPatience lets a load balancer find a kube-apiserver that has just started.
	kubeadmPatience = 30 * time.Second
)

// kubeadmEtcd is as much of the etcd section of kubeadm's ClusterConfiguration as a swap writes.
type kubeadmEtcd struct {
	Local *kubeadmLocalEtcd `json:"local,omitempty"`
}

type kubeadmLocalEtcd struct {
	DataDir   string      `json:"dataDir"`
	ExtraArgs state.Flags `json:"extraArgs"`
}

// updateKubeadm runs on the last node. kubeadm rebuilds the manifests from its ConfigMap at every upgrade and join.
func (s *swap) updateKubeadm(ctx context.Context, ours bool) {
	if s.host.Etcd.Manifest == "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, kubeadmPatience)
	defer cancel()
	section, err := s.kubeadmSection(ours)
	if err == nil {
		_, err = os.Stat(adminKubeconfig)
	}
	if err == nil {
		err = wake.Until(ctx, service.PollInterval, func() error { return s.editKubeadmConfig(ctx, section, ours) })
	}
	if err != nil {
		text, _ := yaml.JSONToYAML(fmt.Appendf(nil, `{"etcd": %s}`, section))
		s.Report.Warn(fmt.Sprintf("kubeadm-config was not updated (%v). If kubeadm manages this cluster, run \"kubectl -n kube-system edit configmap kubeadm-config\" before its next upgrade or join, and replace the section etcd by:\n%s", err, text))
	}
}

// kubeadmSection returns the etcd section for etcdpivot, or else for a stock etcd that has no former one.
func (s *swap) kubeadmSection(ours bool) (json.RawMessage, error) {
	if !ours {
		return json.Marshal(kubeadmEtcd{Local: &kubeadmLocalEtcd{stockPlace(s.host).root, render.StockSettings(s.bundle.State)}})
	}
	var fragment struct{ Etcd json.RawMessage }
	text, err := render.KubeadmFragment(s.config())
	if err == nil {
		err = yaml.Unmarshal(text, &fragment)
	}
	return fragment.Etcd, err
}

func (s *swap) editKubeadmConfig(ctx context.Context, section json.RawMessage, external bool) error {
	access, _, err := publisher.ReadKubeconfig(adminKubeconfig)
	if err != nil {
		return err
	}
	client, err := hostetcd.NewClient(access)
	if err != nil {
		return err
	}
	configMaps := client.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	config, err := configMaps.Get(ctx, "kubeadm-config", metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	if changed, err := setEtcdSection(config, section, external); err != nil || !changed {
		return err
	}
	if _, err = configMaps.Update(ctx, config, metav1.UpdateOptions{}); err == nil {
		s.say("Updated the section etcd of the ConfigMap kubeadm-config.")
	}
	return err
}

// setEtcdSection keeps the section that an external one replaces, and later prefers it to the one that it is given.
func setEtcdSection(config *corev1.ConfigMap, section json.RawMessage, external bool) (changed bool, err error) {
	const key = "ClusterConfiguration"
	var sections map[string]json.RawMessage
	var present struct{ External json.RawMessage }
	if err := yaml.Unmarshal([]byte(config.Data[key]), &sections); err != nil || sections == nil {
		return false, fmt.Errorf("its %s cannot be read: %w", key, err)
	}
	_ = json.Unmarshal(sections["etcd"], &present)
	switch former := config.Annotations[formerEtcd]; {
	case external == (present.External != nil):
		return false, nil
	case external:
		metav1.SetMetaDataAnnotation(&config.ObjectMeta, formerEtcd, string(sections["etcd"]))
	case former != "":
		section = json.RawMessage(former)
		delete(config.Annotations, formerEtcd)
	}
	sections["etcd"] = section
	text, err := yaml.Marshal(sections)
	config.Data[key] = string(text)
	return err == nil, err
}
