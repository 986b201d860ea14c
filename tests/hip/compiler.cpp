// The stand-in's libhiprtc and libamd_comgr. BUILD_SCRIPT is the path of `build`, which does the compiling.

#include <amd_comgr/amd_comgr.h>
#include <hip/hiprtc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <string>
#include <vector>

#include "stand_in.h"

struct _hiprtcProgram {
    std::string text, log, image;
};

namespace {

const std::string TRIPLE = "amdgcn-amd-amdhsa--", TARGET_OPTION = "--offload-arch=";

const std::vector<std::string> ISAS = [] {
    std::vector<std::string> isas;
    for (const Card* card = CARDS + 1; card < std::end(CARDS); card++)
        isas.push_back(TRIPLE + std::string(card->target_id, std::strcspn(card->target_id, ":")));
    return isas;
}();

bool is_known(const std::string& target_id) {
    for (const Card* card = CARDS + 1; card < std::end(CARDS); card++)
        if (target_id == card->target_id) return true;
    return false;
}

// Runs the script on a file in memory, and returns whether it succeeded.
bool build(const std::string& text, std::string& output) {
    const int file = memfd_create("program", MFD_CLOEXEC);
    demand(write(file, text.data(), text.size()) == (ssize_t)text.size(), "the program could not be written");
    const std::string path = "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(file);
    FILE* script = popen(("'" BUILD_SCRIPT "' " + path + " 2>&1").c_str(), "re");
    demand(script, "the build script did not start");
    for (int letter; (letter = std::fgetc(script)) != EOF;) output += letter;
    close(file);
    return pclose(script) == 0;
}

}  // namespace

hiprtcResult hiprtcCreateProgram(hiprtcProgram* program, const char* text, const char*, int, const char**, const char**) {
    *program = new _hiprtcProgram{text, {}, {}};
    return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcCompileProgram(hiprtcProgram program, int count, const char** options) {
    std::string target_id;
    for (const std::string& option : std::vector<std::string>(options, options + count))
        if (option.starts_with(TARGET_OPTION)) target_id = option.substr(TARGET_OPTION.size());
    demand(is_known(target_id), "hipRTC must not be given a target that it does not know");
    if (!build(program->text, program->log)) return HIPRTC_ERROR_COMPILATION;
    program->log.pop_back();
    program->image = target_id + '\0' + program->log.substr(program->log.rfind('\n') + 1) + '\0';
    return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcGetProgramLogSize(hiprtcProgram program, size_t* size) { return *size = program->log.size(), HIPRTC_SUCCESS; }
hiprtcResult hiprtcGetProgramLog(hiprtcProgram program, char* to) { return program->log.copy(to, -1), HIPRTC_SUCCESS; }
hiprtcResult hiprtcGetCodeSize(hiprtcProgram program, size_t* size) { return *size = program->image.size(), HIPRTC_SUCCESS; }
hiprtcResult hiprtcGetCode(hiprtcProgram program, char* to) { return program->image.copy(to, -1), HIPRTC_SUCCESS; }
hiprtcResult hiprtcDestroyProgram(hiprtcProgram* program) { return delete *program, HIPRTC_SUCCESS; }

// No real comgr is this old, so the stand-in's images never pass for real ones in a kernel cache.
void amd_comgr_get_version(size_t* major, size_t* minor) { *major = *minor = 0; }
amd_comgr_status_t amd_comgr_get_isa_count(size_t* count) { return *count = ISAS.size(), AMD_COMGR_STATUS_SUCCESS; }
amd_comgr_status_t amd_comgr_get_isa_name(size_t index, const char** name) { return *name = ISAS.at(index).c_str(), AMD_COMGR_STATUS_SUCCESS; }
amd_comgr_status_t amd_comgr_destroy_metadata(amd_comgr_metadata_node_t) { return AMD_COMGR_STATUS_SUCCESS; }

amd_comgr_status_t amd_comgr_get_isa_metadata(const char* isa, amd_comgr_metadata_node_t*) {
    return is_known(isa + TRIPLE.size()) ? AMD_COMGR_STATUS_SUCCESS : AMD_COMGR_STATUS_ERROR_INVALID_ARGUMENT;
}

// There is no machine code to disassemble.
amd_comgr_status_t amd_comgr_create_disassembly_info(const char*, uint64_t (*)(uint64_t, char*, uint64_t, void*), void (*)(const char*, void*),
                                                     void (*)(uint64_t, void*), amd_comgr_disassembly_info_t*) {
    return AMD_COMGR_STATUS_ERROR;
}
amd_comgr_status_t amd_comgr_disassemble_instruction(amd_comgr_disassembly_info_t, uint64_t, void*, uint64_t*) { return AMD_COMGR_STATUS_ERROR; }
amd_comgr_status_t amd_comgr_destroy_disassembly_info(amd_comgr_disassembly_info_t) { return AMD_COMGR_STATUS_ERROR; }
