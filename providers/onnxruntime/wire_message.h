#ifndef GRAPNEL_PROVIDERS_ONNXRUNTIME_WIRE_MESSAGE_H_
#define GRAPNEL_PROVIDERS_ONNXRUNTIME_WIRE_MESSAGE_H_

#include <cstdint>
#include <string>
#include <string_view>

namespace grapnel::provider {

// A message in Protobuf's wire format, written field by field. Linking Protobuf instead would
// register ONNX's messages a second time in the process.
class WireMessage {
 public:
  WireMessage& Add(int field, int64_t value) {
    AddKey(field, kVarint);
    AddVarint(value);
    return *this;
  }
  WireMessage& Add(int field, std::string_view text) {
    AddKey(field, kDelimited);
    AddVarint(text.size());
    bytes_ += text;
    return *this;
  }
  WireMessage& Add(int field, const WireMessage& inner) { return Add(field, inner.bytes_); }
  WireMessage& AddFloat(int field, float value) {
    AddKey(field, kFixed32);
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof(value));
    return *this;
  }

  const std::string& bytes() const { return bytes_; }

 private:
  enum WireType { kVarint = 0, kDelimited = 2, kFixed32 = 5 };

  void AddKey(int field, WireType type) { AddVarint((field << 3) | type); }
  void AddVarint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_ += static_cast<char>(value | 0x80);
    bytes_ += static_cast<char>(value);
  }

  std::string bytes_;
};

}  // namespace grapnel::provider

#endif  // GRAPNEL_PROVIDERS_ONNXRUNTIME_WIRE_MESSAGE_H_
