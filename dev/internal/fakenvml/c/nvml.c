// A stand-in for libnvidia-ml. nvmlInit reads the file beside the library that has ".state" added
// to its name. Each line is one of these, and later lines win:
//
//   driver VERSION
//   gpu UUID DOMAIN:BUS:DEVICE SERIAL MIG MODEL    a serial of "-" is not supported
//   lost INDEX | reset INDEX | gone INDEX
//   hang | unloaded
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, DRIVER_NOT_LOADED = 9, GPU_IS_LOST = 15, RESET_REQUIRED = 16 };
enum { MAX_GPUS = 64 };

struct gpu {
	char uuid[96], serial[30], model[96];
	unsigned domain, bus, device, mig;
	int lost, reset, gone;
};

struct pci_info {
	char legacy_id[16];
	unsigned domain, bus, device, device_id, subsystem_id;
	char id[32];
};

static struct gpu gpus[MAX_GPUS];
static unsigned count;
static char driver[80];
static int hang, unloaded;

static void read_line(const char *line) {
	struct gpu g = {0};
	unsigned i;
	if (sscanf(line, "gpu %95s %x:%x:%x %29s %u %95[^\n]", g.uuid, &g.domain, &g.bus, &g.device, g.serial, &g.mig, g.model) == 7) {
		if (count < MAX_GPUS) gpus[count++] = g;
	}
	if (sscanf(line, "lost %u", &i) == 1 && i < count) gpus[i].lost = 1;
	if (sscanf(line, "reset %u", &i) == 1 && i < count) gpus[i].reset = 1;
	if (sscanf(line, "gone %u", &i) == 1 && i < count) gpus[i].gone = 1;
	sscanf(line, "driver %79s", driver);
	hang |= strcmp(line, "hang\n") == 0;
	unloaded |= strcmp(line, "unloaded\n") == 0;
}

static int copy(char *to, unsigned size, const char *from) {
	snprintf(to, size, "%s", from);
	return OK;
}

int nvmlInit_v2(void) {
	Dl_info self;
	char path[PATH_MAX], line[512];
	if (!dladdr(gpus, &self)) return DRIVER_NOT_LOADED;
	snprintf(path, sizeof path, "%s.state", self.dli_fname);
	FILE *state = fopen(path, "r");
	if (!state) return DRIVER_NOT_LOADED;
	count = hang = unloaded = 0;
	while (fgets(line, sizeof line, state)) read_line(line);
	fclose(state);
	unsigned listed = 0;
	for (unsigned i = 0; i < count; i++)
		if (!gpus[i].gone) gpus[listed++] = gpus[i];
	count = listed;
	while (hang) pause();
	return unloaded ? DRIVER_NOT_LOADED : OK;
}

int nvmlShutdown(void) { return OK; }

const char *nvmlErrorString(int code) {
	switch (code) {
	case NOT_SUPPORTED: return "Not Supported";
	case DRIVER_NOT_LOADED: return "Driver Not Loaded";
	case GPU_IS_LOST: return "GPU is lost";
	case RESET_REQUIRED: return "GPU requires reset";
	default: return "Unknown Error";
	}
}

int nvmlSystemGetDriverVersion(char *version, unsigned size) { return copy(version, size, driver); }

int nvmlDeviceGetCount_v2(unsigned *n) {
	*n = count;
	return OK;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct gpu **handle) {
	if (index >= count) return INVALID_ARGUMENT;
	if (gpus[index].lost) return GPU_IS_LOST;
	*handle = &gpus[index];
	return OK;
}

int nvmlDeviceGetPciInfo_v3(struct gpu *g, struct pci_info *pci) {
	*pci = (struct pci_info){.domain = g->domain, .bus = g->bus, .device = g->device};
	snprintf(pci->id, sizeof pci->id, "%08X:%02X:%02X.0", g->domain, g->bus, g->device);
	return OK;
}

int nvmlDeviceGetUUID(struct gpu *g, char *uuid, unsigned size) {
	return g->reset ? RESET_REQUIRED : copy(uuid, size, g->uuid);
}

int nvmlDeviceGetName(struct gpu *g, char *name, unsigned size) { return copy(name, size, g->model); }

int nvmlDeviceGetSerial(struct gpu *g, char *serial, unsigned size) {
	return strcmp(g->serial, "-") == 0 ? NOT_SUPPORTED : copy(serial, size, g->serial);
}

int nvmlDeviceGetMigMode(struct gpu *g, unsigned *current, unsigned *pending) {
	*current = *pending = g->mig;
	return OK;
}
