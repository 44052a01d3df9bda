// Command installer is a small installer built on pkg/installer. It runs on the bootstrap host:
//
//	installer CONFIG BUNDLES DISKS
//
// It renders CONFIG into BUNDLES, and installs each node's bundle on that node's root file system, which is
// mounted at DISKS/NAME. It then runs etcd until the nodes have booted and taken over.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/installer"
)

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: installer CONFIG BUNDLES DISKS")
	}
	switch err := run(os.Args[1], os.Args[2], os.Args[3]); {
	case errors.Is(err, installer.ErrTimeout), errors.Is(err, context.Canceled):
		log.Fatalf("the install is not finished: %v", err)
	case errors.Is(err, installer.ErrInvalid), errors.Is(err, installer.ErrRefused):
		log.Fatalf("trying again will not help: %v", err)
	case err != nil:
		log.Fatal(err)
	}
}

func run(configFile, bundles, disks string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, 30*time.Minute)
	defer cancel()

	cfg, err := api.ReadFile(configFile, api.ForInstall)
	if err != nil {
		return err
	}
	rendered, err := installer.Render(ctx, installer.RenderOptions{Config: cfg, Dir: bundles})
	if err != nil {
		return err
	}
	for _, node := range cfg.Nodes {
		if _, err := installer.Install(ctx, installer.InstallOptions{Assets: rendered.Host(node.Name), Root: filepath.Join(disks, node.Name)}); err != nil {
			return err
		}
	}
	fmt.Println("Boot the nodes now.")
	if err := installer.Bootstrap(ctx, installer.BootstrapOptions{Assets: rendered.Host(api.BootstrapName)}); err != nil {
		return err
	}

	client, err := installer.NewClient(ctx, installer.ClientOptions{Assets: rendered.Admin})
	if err != nil {
		return err
	}
	defer client.Close()
	if _, err := client.WaitForStage(ctx, api.StageComplete); err != nil {
		return err
	}
	status, err := client.Status(ctx)
	for _, member := range status.Members {
		fmt.Printf("%s is a %s at %s.\n", member.Name, member.Role, member.Address)
	}
	return err
}
