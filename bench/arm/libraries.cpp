/* Runs one job with OpenCV or libyuv under QEMU, and prints the instructions that it took.
 *
 *     libraries RECIPE INPUT OUTPUT NUMBER...
 *
 * INPUT and OUTPUT are files of raw values. libraries.py says what each recipe's numbers are. */
#include <fstream>
#include <functional>
#include <iostream>
#include <iterator>
#include <map>

#include <libyuv.h>
#include <opencv2/imgproc.hpp>

using cv::Mat;
using Bytes = std::vector<char>;
using Numbers = std::vector<double>;
using Work = std::function<void()>;

static Work histogram(Bytes &input, const Numbers &numbers, Mat &output) {
    const Mat image(numbers.at(1), numbers.at(0), CV_8U, input.data());
    return [image, &output] {
        const int channel = 0, bins = 256;
        const float range[] = {0, 256}, *ranges = range;
        cv::calcHist(&image, 1, &channel, Mat(), output, 1, &bins, &ranges);
    };
}

static Work convert(Bytes &input, const Numbers &numbers, Mat &output) {
    const int from = numbers.at(0), to = numbers.at(1);
    const Mat values(1, input.size() / CV_ELEM_SIZE(from), from, input.data());
    return [=, &output] { values.convertTo(output, to, numbers.at(2), numbers.at(3)); };
}

/* Resizes NV12's planes, converts them to RGB, and subtracts 128. */
static Work letterbox(Bytes &input, const Numbers &numbers, Mat &output, bool with_libyuv) {
    const cv::Size from(numbers.at(0), numbers.at(1)), to(numbers.at(2), numbers.at(3));
    const Mat y(from, CV_8U, input.data()), uv(from / 2, CV_8UC2, input.data() + from.area());
    Mat small_y(to, CV_8U), small_uv(to / 2, CV_8UC2);
    const Mat top_bits(to, CV_8UC3, cv::Scalar::all(128)); /* shorter than a scalar's loop */
    output.create(to, CV_8UC3);
    return [=, &output]() mutable {
        if (with_libyuv) {
            libyuv::NV12Scale(y.data, y.step, uv.data, uv.step, from.width, from.height,
                              small_y.data, small_y.step, small_uv.data, small_uv.step, to.width,
                              to.height, libyuv::kFilterBilinear);
            libyuv::NV12ToRAW(small_y.data, small_y.step, small_uv.data, small_uv.step, output.data,
                              output.step, to.width, to.height);
        } else {
            cv::resize(y, small_y, to);
            cv::resize(uv, small_uv, to / 2);
            cv::cvtColorTwoPlane(small_y, small_uv, output, cv::COLOR_YUV2RGB_NV12);
        }
        cv::bitwise_xor(output, top_bits, output);
    };
}

/* The plugin keeps its count in a file, which this process can read too. */
static uint64_t instructions_of(const Work &work) {
    const auto so_far = [] {
        uint64_t count = 0;
        std::ifstream(getenv("INSTRUCTION_COUNTER")).read((char *)&count, sizeof count);
        return count;
    };
    const uint64_t before = so_far();
    work();
    return so_far() - before;
}

int main(int argc, char **argv) {
    using namespace std::placeholders;
    const std::map<std::string, std::function<Work(Bytes &, const Numbers &, Mat &)>> recipes = {
        {"histogram", histogram},
        {"convert", convert},
        {"opencv-letterbox", std::bind(letterbox, _1, _2, _3, false)},
        {"libyuv-letterbox", std::bind(letterbox, _1, _2, _3, true)},
    };
    if (argc < 4 || !recipes.count(argv[1]) || !getenv("INSTRUCTION_COUNTER")) {
        std::cerr << "Run this through `make instructions`.\n";
        return 2;
    }
    std::ifstream file(argv[2], std::ios::binary);
    Bytes input(std::istreambuf_iterator<char>(file), {});
    Numbers numbers;
    for (int i = 4; i < argc; i++)
        numbers.push_back(std::stod(argv[i]));

    cv::setNumThreads(0);
    Mat output;
    const Work work = recipes.at(argv[1])(input, numbers, output);
    work(); /* which allocates the output, and binds the libraries' functions */
    instructions_of([] {});
    std::cout << instructions_of(work) - instructions_of([] {}) << '\n';
    std::ofstream(argv[3], std::ios::binary)
        .write((char *)output.data, output.total() * output.elemSize());
}
