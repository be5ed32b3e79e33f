#include "formats/messages.h"

#include "absl/strings/escaping.h"
#include "base/status.h"
#include "google/protobuf/empty.pb.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/text_format.h"

namespace grapnel {
namespace {

constexpr int kMaxMessageNesting = 100;  // Protobuf's own limit for binary files.

struct FirstError : google::protobuf::io::ErrorCollector {
  absl::Status status;
  void RecordError(int line, google::protobuf::io::ColumnNumber column,
                   std::string_view message) override {
    status.Update(Invalid("line ", line + 1, ", column ", column + 1, ": ",
                          absl::CEscape(message.substr(0, 200))));
  }
};

// Our messages are in packages of their own, so a file's full names do not find them.
struct OwnPackageFinder : google::protobuf::TextFormat::Finder {
  explicit OwnPackageFinder(const google::protobuf::FileDescriptor* file) : file(file) {}
  const google::protobuf::Descriptor* FindAnyType(const google::protobuf::Message&,
                                                  const std::string&,
                                                  const std::string& name) const override {
    const auto* ours = file->FindMessageTypeByName(name.substr(name.rfind('.') + 1));
    return ours != nullptr ? ours : google::protobuf::Empty::descriptor();
  }
  const google::protobuf::FileDescriptor* file;
};

absl::Status CheckSize(const SharedBytes& bytes) {
  return bytes.view.size() > INT32_MAX ? Invalid("a protobuf file cannot exceed 2 GiB")
                                       : absl::OkStatus();
}

// Protobuf does not say why it refused a file.
bool IsOnlyTooDeep(const SharedBytes& bytes, google::protobuf::Message& message) {
  const absl::Cord cord = bytes.ToCord();
  google::protobuf::io::CordInputStream source(&cord);
  google::protobuf::io::CodedInputStream stream(&source);
  stream.SetRecursionLimit(10 * kMaxMessageNesting);
  return message.ParseFromCodedStream(&stream) && stream.ConsumedEntireMessage() &&
         stream.CurrentPosition() == std::ssize(bytes.view);
}

}  // namespace

absl::Status ParseBinary(const SharedBytes& bytes, std::string_view what,
                         google::protobuf::Message& message) {
  RETURN_IF_ERROR(CheckSize(bytes));
  if (message.ParseFromString(bytes.ToCord())) return absl::OkStatus();
  if (IsOnlyTooDeep(bytes, message))
    return Invalid("its messages nest past the limit of ", kMaxMessageNesting);
  return Invalid("truncated, damaged, or not ", what);
}

absl::Status ParseText(const SharedBytes& bytes, bool skips_unknown_fields,
                       google::protobuf::Message& message) {
  RETURN_IF_ERROR(CheckSize(bytes));
  FirstError error;
  google::protobuf::TextFormat::Parser parser;
  const OwnPackageFinder finder(message.GetDescriptor()->file());
  parser.SetFinder(&finder);
  parser.RecordErrorsTo(&error);
  parser.SetRecursionLimit(kMaxMessageNesting);
  parser.AllowUnknownField(skips_unknown_fields);
  if (!parser.ParseFromString(bytes.view, &message))
    error.status.Update(Invalid("not a text ", message.GetDescriptor()->name()));
  return error.status;
}

absl::Cord Serialize(const google::protobuf::Message& message) {
  google::protobuf::io::CordOutputStream sink;
  {
    google::protobuf::io::CodedOutputStream stream(&sink);
    stream.SetSerializationDeterministic(true);
    message.SerializeToCodedStream(&stream);
  }
  return sink.Consume();
}

}  // namespace grapnel
