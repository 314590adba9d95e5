package plane

import (
	"context"
	"errors"
	"os"
	"path/filepath"
)

// WipeTemporal kills Temporal and deletes its database. StartTemporal then brings up an empty one at the same address.
func (p *Plane) WipeTemporal() error {
	p.temporal.kill()
	files, err := filepath.Glob(p.path("temporal.db*"))
	for _, file := range files {
		err = errors.Join(err, os.Remove(file))
	}
	return err
}

// BackUpEtcd copies etcd's data, for which it restarts etcd and the API server.
func (p *Plane) BackUpEtcd(ctx context.Context) error { return p.copyEtcd(ctx, "etcd", "etcd-backup") }

// RestoreEtcd goes back to the backup, and so to its revision, as etcdctl snapshot restore does without a bump.
func (p *Plane) RestoreEtcd(ctx context.Context) error { return p.copyEtcd(ctx, "etcd-backup", "etcd") }

func (p *Plane) copyEtcd(ctx context.Context, from, to string) error {
	p.apiServer.kill()
	p.etcd.kill()
	if err := errors.Join(os.RemoveAll(p.path(to)), os.CopyFS(p.path(to), os.DirFS(p.path(from)))); err != nil {
		return err
	}
	if err := p.etcd.restart(ctx); err != nil {
		return err
	}
	return p.apiServer.restart(ctx)
}
