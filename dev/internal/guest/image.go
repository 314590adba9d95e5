package guest

import (
	"encoding/json"
	"errors"
	"os"
	"path"
	"path/filepath"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

// IdleImage is in every guest. It is the base of gpuward's image, with a command that waits until it is told to end.
const IdleImage = "gpuward.test/idle:1"

// A process with the id 1 ignores SIGTERM unless it has a handler.
var idleConfig = oci.ImageConfig{Entrypoint: []string{"sh", "-c", "trap exit TERM INT; sleep infinity & wait"}}

// Image returns an OCI archive of the Dockerfile's last stage, for ctr images import. It leaves out the base's layer,
// which the guest has, and which would take minutes to import under emulation.
func (d Disk) Image(name, binary string) ([]byte, error) {
	files, err := d.dockerfile.layer(binary)
	if err != nil {
		return nil, err
	}
	top, err := files.archive()
	if err != nil {
		return nil, err
	}
	base, err := os.ReadFile(filepath.Join(d.dir, baseFile))
	if err != nil {
		return nil, err
	}
	return imageArchive(name, oci.ImageConfig{User: d.dockerfile.User, Entrypoint: d.dockerfile.Entrypoint}, base, top)
}

// imageArchive has the content of the last layer only.
func imageArchive(name string, config oci.ImageConfig, layers ...[]byte) ([]byte, error) {
	var failed error
	encode := func(value any) []byte {
		data, err := json.Marshal(value)
		failed = errors.Join(failed, err)
		return data
	}
	files := Files{oci.ImageLayoutFile: encode(oci.ImageLayout{Version: oci.ImageLayoutVersion})}
	store := func(mediaType string, data []byte) oci.Descriptor {
		blob := describe(mediaType, data)
		files[path.Join(oci.ImageBlobsDir, "sha256", blob.Digest.Encoded())] = data
		return blob
	}

	config.Env = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"} // as in Debian's images
	image := oci.Image{Platform: oci.Platform{OS: "linux", Architecture: "amd64"}, Config: config, RootFS: oci.RootFS{Type: "layers"}}
	manifest := oci.Manifest{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: oci.MediaTypeImageManifest}
	for _, layer := range layers {
		blob := describe(oci.MediaTypeImageLayer, layer)
		manifest.Layers = append(manifest.Layers, blob)
		image.RootFS.DiffIDs = append(image.RootFS.DiffIDs, blob.Digest)
	}
	store(oci.MediaTypeImageLayer, layers[len(layers)-1])
	manifest.Config = store(oci.MediaTypeImageConfig, encode(image))
	named := store(oci.MediaTypeImageManifest, encode(manifest))
	named.Annotations = map[string]string{"io.containerd.image.name": name}
	files[oci.ImageIndexFile] = encode(oci.Index{Versioned: manifest.Versioned, Manifests: []oci.Descriptor{named}})
	archive, err := files.archive()
	return archive, errors.Join(failed, err)
}

func describe(mediaType string, data []byte) oci.Descriptor {
	return oci.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(data), Size: int64(len(data))}
}
