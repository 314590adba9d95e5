package host

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/host/profile"
)

const (
	// versionEvery is how many checks of a healthy service go by between two readings of its version.
	versionEvery = 6
	maxChecksums = 256 << 10
	maxDaemon    = 2 << 30
)

// versions spares the host and the publisher from being asked at every check.
type versions struct {
	// settled is true while the last check was good.
	settled bool
	skipped int

	hashed os.FileInfo
	hash   string

	lookedUp  time.Time
	published string
}

// installedVersion is empty if it is not due, or cannot be read. The last one then stands, and is
// what a reinstall of a removed package needs.
func (h *Host) installedVersion(ctx context.Context, fresh bool) string {
	h.versions.skipped++
	if !fresh && h.versions.settled && h.versions.skipped < versionEvery {
		return ""
	}
	h.versions.skipped = 0
	var version string
	var err error
	switch service := &h.config.Service; {
	case service.Version != nil:
		version, err = h.askVersion(ctx, service.Version)
	case service.Profile == profile.Thunder:
		version, err = h.checksum(service.Thunder.Daemon)
	case service.Profile == profile.GPUOperator:
		version = h.remembered().GPUs.DriverVersion
	}
	if err != nil {
		h.log.Debug("cannot read the installed version", zap.Error(err))
	}
	return version
}

func (h *Host) askVersion(ctx context.Context, argv profile.Argv) (string, error) {
	result := h.ask(ctx, argv)
	if err := result.Failure(); err != nil {
		return "", fmt.Errorf("%s %w", argv[0], err)
	}
	words := strings.Fields(string(result.Stdout))
	if len(words) == 0 || !profile.ValidVersion(words[0]) {
		return "", fmt.Errorf("%s printed no version", argv[0])
	}
	return words[0], nil
}

func (h *Host) checksum(program string) (string, error) {
	path, err := h.root.Find(program, h.searchPath())
	if err != nil {
		return "", err
	}
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || info.Size() > maxDaemon {
		return "", errors.Join(fmt.Errorf("%s is not a program", program), err)
	}
	if old := h.versions.hashed; old != nil && os.SameFile(old, info) && old.Size() == info.Size() && old.ModTime().Equal(info.ModTime()) {
		return h.versions.hash, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	sum := sha256.New()
	if _, err := io.Copy(sum, io.LimitReader(file, maxDaemon)); err != nil {
		return "", err
	}
	h.versions.hashed, h.versions.hash = info, hex.EncodeToString(sum.Sum(nil))
	return h.versions.hash, nil
}

// publishedVersion asks only while the service is faulty, so a healthy fleet sends the publisher nothing.
func (h *Host) publishedVersion(ctx context.Context, check health.Check, fresh bool) string {
	faulty := check.Verdict == health.Bad || check.Verdict == health.Missing || h.remembered().Service.Finding != nil
	if check.Verdict == health.Good || !faulty {
		return ""
	}
	if fresh || time.Since(h.versions.lookedUp) >= h.config.Checks.PublishedInterval.Duration {
		published, err := h.lookUpPublished(ctx)
		h.versions.lookedUp = time.Now()
		if err == nil {
			h.versions.published = published
		} else if ctx.Err() == nil {
			h.log.Warn("cannot look up the published version", zap.Error(err))
		}
	}
	return h.versions.published
}

func (h *Host) lookUpPublished(ctx context.Context) (string, error) {
	service := &h.config.Service
	if service.Published != nil {
		return h.askVersion(ctx, service.Published)
	}
	url := service.Thunder.ChecksumsURL()
	if url == "" {
		return "", nil
	}
	ctx, cancel := context.WithTimeout(ctx, h.config.Checks.Timeout.Duration)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	sums, err := io.ReadAll(io.LimitReader(response.Body, maxChecksums+1))
	switch {
	case response.StatusCode != http.StatusOK:
		return "", fmt.Errorf("%s answered with status %d", url, response.StatusCode)
	case err != nil:
		return "", fmt.Errorf("cannot read %s: %w", url, err)
	case len(sums) > maxChecksums:
		return "", fmt.Errorf("%s is longer than %d bytes", url, maxChecksums)
	}
	return profile.PublishedChecksum(sums)
}
