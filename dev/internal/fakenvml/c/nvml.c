// A stand-in for libnvidia-ml. nvmlInit reads the file beside the library that has ".state" added
// to its name. Each line is one of these, and later lines win:
//
//   driver VERSION
//   gpu UUID DOMAIN:BUS:DEVICE SERIAL MIG MODEL    a serial of "-" is not supported
//   lost INDEX | reset INDEX | gone INDEX
//   hang | unloaded
//   swap INDEX UUID SERIAL                         another GPU in the same slot
//   set INDEX KEY VALUE                            a reading, from the keys below; -1 is not supported
//   retires INDEX                                  it retires pages, as GPUs before Ampere do
//   answer FUNCTION CODE                           it fails, or with -1 hangs; * is all optional ones
//
// health.c is compiled as the second half of this file.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NO_PERMISSION = 4, INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9 };
enum { GPU_IS_LOST = 15, RESET_REQUIRED = 16, LIB_RM_VERSION_MISMATCH = 18, ARGUMENT_VERSION_MISMATCH = 25 };
enum { MAX_GPUS = 64, MAX_ANSWERS = 32 };

// The keys, and what a healthy H100 reads.
#define READINGS(X) \
	X(recovery, 0) X(ecc, 0) X(ecc_lifetime, 0) X(sram_exceeded, 0) X(remap_pending, 0) X(remap_failed, 0) \
	X(pages, -1) X(pages_pending, 0) X(clock_events, 1) X(links, 18) X(links_down, 0) X(links_asleep, 0) \
	X(fabric_state, 3) X(fabric_status, 0) X(fabric_mask, 0xaa) X(width, 16) X(max_width, 16) X(pstate, 0) X(mig_pending, 0) \
	X(unrepairable, 0) X(channel_repair, 0) X(tpc_repair, 0) X(handle_error, 0) X(call_error, 0)
#define FIELD(key, healthy) int key;
#define HEALTHY(key, healthy) .key = healthy,
#define SET(name, healthy) if (strcmp(key, #name) == 0) gpus[i].name = value;

struct gpu {
	char uuid[96], serial[30], model[96];
	unsigned domain, bus, device, mig;
	int lost, reset, gone;
	READINGS(FIELD)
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
static struct { char function[64]; int code; } answers[MAX_ANSWERS];
static unsigned answered;

static int answer(const char *function, int optional) {
	for (unsigned i = answered; i-- > 0;) {
		if (strcmp(answers[i].function, function) != 0 && !(optional && strcmp(answers[i].function, "*") == 0)) continue;
		while (answers[i].code < 0) pause();
		return answers[i].code;
	}
	return OK;
}

// OPTIONAL begins each function that a GPU may not support.
#define OPTIONAL(supported) \
	int failure = answer(__func__, 1); \
	if (failure != OK) return failure; \
	if (g->call_error) return g->call_error; \
	if (!(supported)) return NOT_SUPPORTED

static void read_line(const char *line) {
	struct gpu g = {READINGS(HEALTHY)};
	unsigned i;
	char key[32];
	int value;
	if (sscanf(line, "gpu %95s %x:%x:%x %29s %u %95[^\n]", g.uuid, &g.domain, &g.bus, &g.device, g.serial, &g.mig, g.model) == 7) {
		if (count < MAX_GPUS) gpus[count++] = g;
	}
	if (sscanf(line, "lost %u", &i) == 1 && i < count) gpus[i].lost = 1;
	if (sscanf(line, "reset %u", &i) == 1 && i < count) gpus[i].reset = 1;
	if (sscanf(line, "gone %u", &i) == 1 && i < count) gpus[i].gone = 1;
	if (sscanf(line, "set %u %31s %d", &i, key, &value) == 3 && i < count) { READINGS(SET) }
	if (sscanf(line, "retires %u", &i) == 1 && i < count && gpus[i].pages < 0) gpus[i].pages = 0;
	if (sscanf(line, "swap %u", &i) == 1 && i < count) sscanf(line, "swap %*u %95s %29s", gpus[i].uuid, gpus[i].serial);
	if (answered < MAX_ANSWERS && sscanf(line, "answer %63s %d", answers[answered].function, &answers[answered].code) == 2) answered++;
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
	count = answered = hang = unloaded = 0;
	while (fgets(line, sizeof line, state)) read_line(line);
	fclose(state);
	unsigned listed = 0;
	for (unsigned i = 0; i < count; i++)
		if (!gpus[i].gone) gpus[listed++] = gpus[i];
	count = listed;
	while (hang) pause();
	return unloaded ? DRIVER_NOT_LOADED : answer(__func__, 0);
}

int nvmlShutdown(void) { return answer(__func__, 0); }

const char *nvmlErrorString(int code) {
	switch (code) {
	case NOT_SUPPORTED: return "Not Supported";
	case NO_PERMISSION: return "Insufficient Permissions";
	case LIB_RM_VERSION_MISMATCH: return "Driver/library version mismatch";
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
	if (gpus[index].handle_error) return gpus[index].handle_error;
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

int nvmlDeviceGetName(struct gpu *g, char *name, unsigned size) {
	OPTIONAL(1);
	return copy(name, size, g->model);
}

int nvmlDeviceGetSerial(struct gpu *g, char *serial, unsigned size) {
	OPTIONAL(strcmp(g->serial, "-") != 0);
	return copy(serial, size, g->serial);
}

int nvmlDeviceGetMigMode(struct gpu *g, unsigned *current, unsigned *pending) {
	OPTIONAL(g->mig_pending >= 0);
	*current = g->mig;
	*pending = g->mig_pending ? !g->mig : g->mig;
	return OK;
}
