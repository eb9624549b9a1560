"""The enumerations. As in the real ones, a member is neither an int nor a str."""

from enum import Enum

AutoFlag = Enum("AutoFlag", "Auto On Off")
CastDirection = Enum("CastDirection", "Bf16ToFp32 Fp32ToBf16")
DeviceType = Enum("DeviceType", "CPU SIMA_APU SIMA_CVU SIMA_MLA UNKNOWN")
Format = FormatTag = Enum(
    "Format", "Auto RGB BGR GRAY8 NV12 I420 YUYV ENCODED H264 H265 ByteStream FP32 INT8 UINT8 BF16"
)
InputKind = Enum("InputKind", "Auto Image Tensor")
InputMemoryPolicy = Enum("InputMemoryPolicy", "Auto Ev74 Dms0 SystemMemory")
OutputMemory = Enum("OutputMemory", "Auto ZeroCopy Owned")
OverflowPolicy = Enum("OverflowPolicy", "Block KeepLatest DropIncoming")
PayloadType = InputType = Enum("PayloadType", "Auto Image Tensor Encoded")
PixelFormat = ImageType = Enum("PixelFormat", "RGB BGR GRAY8 NV12 I420 UNKNOWN")
PlaneRole = Enum("PlaneRole", "Unknown Y U V UV")
RunPreset = Enum("RunPreset", "Realtime Balanced Reliable")
SampleKind = Enum("SampleKind", "Tensor TensorSet Bundle Unknown")
TensorAxisSemantic = Enum("TensorAxisSemantic", "Unknown N D H W C")
TensorDType = Enum("TensorDType", "UInt8 Int8 UInt16 Int16 Int32 BFloat16 Float32 Float64")
TensorLayout = Enum("TensorLayout", "Unknown HWC CHW HW")
TensorMemory = Memory = Enum("TensorMemory", "Auto CPU A65 EV74 MLA")

__all__ = [name for name in dir() if name[0].isupper() and name != "Enum"]
