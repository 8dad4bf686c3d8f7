#include "converter/remedies/choice.h"

#include <fmt/core.h>

#include <algorithm>

namespace gpumemtrace {
namespace {

constexpr size_t kMaxCombined = 4;
constexpr size_t kMaxRemedies = 8;

struct PricedOffers {
  Burden burden() const { return std::ranges::max(offers, {}, &Offer::burden)->burden; }

  OfferSet offers;  // the one that saves most is first
  Price price;
  const Ladder* ladder = nullptr;
};

Remedy remedy_of(const PricedOffers& candidate) {
  const Offer& main = *candidate.offers.front();
  const Price& price = candidate.price;
  Remedy remedy{.name = main.remedy,
                .change = main.change,
                .saves = price.saves,
                .is_of_reserved = price.is_of_reserved,
                .is_estimate = price.is_estimate,
                .only_delays = price.passes && !price.is_enough()};
  for (const Offer* other : std::span(candidate.offers).subspan(1)) {
    remedy.with.push_back(other->remedy);
    remedy.change += fmt::format(" ({}) {}", remedy.with.size() + 1, other->change);
  }
  if (!remedy.with.empty()) remedy.change = "Together: (1) " + remedy.change;
  if (!price.passes || price.covers_step) remedy.fits = price.passes;
  remedy.reason = {main.cause, price.saves, main.evidence, remedy.change};
  return remedy;
}

std::vector<Remedy> remedies_of(const std::vector<PricedOffers>& candidates) {
  std::vector<Remedy> remedies;
  for (const PricedOffers& candidate : candidates) {
    if (remedies.size() < kMaxRemedies) remedies.push_back(remedy_of(candidate));
  }
  return remedies;
}

// The first rung that is enough together with the others. If none is, the mildest that gets as far as any.
PricedOffers climb(const Ladder& ladder, const OfferSet& others, const Pricer& pricer) {
  std::optional<PricedOffers> best;
  for (const Offer& offer : ladder) {
    PricedOffers rung{others, {}, &ladder};
    rung.offers.push_back(&offer);
    rung.price = pricer.price(rung.offers);
    if (rung.price.is_enough()) return rung;
    if (!best || (rung.price.passes && !best->price.passes)) best = rung;
  }
  return std::move(best).value();
}

// Adds remedies from the mildest on until they are enough, and then leaves out those that it can do without.
std::optional<PricedOffers> combine(std::vector<PricedOffers> singles, const Pricer& pricer) {
  std::erase_if(singles, [](const PricedOffers& single) {
    return single.price.is_enough() || single.burden() == Burden::doubt;
  });
  // A setting may help only once there is room, so it comes last among its equals.
  std::ranges::stable_sort(singles, {}, [](const PricedOffers& single) {
    return std::pair(single.burden(), ~single.price.saves);
  });
  PricedOffers all;
  for (const PricedOffers& single : singles) {
    all = climb(*single.ladder, all.offers, pricer);
    if (all.price.is_enough()) break;
  }
  if (all.offers.empty() || !all.price.is_enough()) return std::nullopt;
  const auto saving_of = [&](const Offer* offer) { return pricer.price({offer}).saves; };
  std::map<const Offer*, uint64_t> savings;
  for (const Offer* offer : all.offers) savings[offer] = saving_of(offer);
  std::ranges::stable_sort(all.offers, std::greater(), [&](const Offer* offer) { return savings[offer]; });
  for (size_t place = all.offers.size(); place-- > 0;) {
    OfferSet rest = all.offers;
    rest.erase(rest.begin() + static_cast<ptrdiff_t>(place));
    if (rest.empty()) break;
    if (const Price price = pricer.price(rest); price.is_enough()) all = {rest, price};
  }
  return all.offers.size() > 1 && all.offers.size() <= kMaxCombined ? std::optional(all) : std::nullopt;
}

// Devices cost more than a second change does. So this is the mildest change that makes do with fewest of
// them.
std::optional<PricedOffers> with_fewer_devices(const PricedOffers& sharding,
                                               std::vector<PricedOffers> singles, const Pricer& pricer) {
  std::ranges::stable_sort(singles, {}, &PricedOffers::burden);
  std::optional<PricedOffers> best;
  const Offer* fewest = sharding.offers.front();
  for (const PricedOffers& single : singles) {
    if (single.burden() >= Burden::doubt) break;
    PricedOffers pair = climb(*sharding.ladder, single.offers, pricer);
    if (!pair.price.is_enough() || pair.offers.back() >= fewest) continue;
    fewest = pair.offers.back();
    std::ranges::reverse(pair.offers);
    best = std::move(pair);
  }
  return best;
}

}  // namespace

std::vector<Remedy> choose_for_oom(const Offers& offers, const Pricer& pricer) {
  const int64_t spare_as_is = pricer.price({}).spare;
  std::vector<PricedOffers> singles;
  for (const Ladder& ladder : offers) {
    if (ladder.empty()) continue;
    PricedOffers single = climb(ladder, {}, pricer);
    // One that saves nothing yet may make room for what comes next, as part of a combination.
    if (single.price.saves > 0 || ladder.front().conf || single.price.spare > spare_as_is)
      singles.push_back(std::move(single));
  }
  // Of equally mild ones, that which leaves most to spare is likeliest to last.
  std::ranges::stable_sort(singles, {}, [](const PricedOffers& single) {
    const Price& price = single.price;
    return std::tuple(!price.is_enough(), !price.passes, price.is_enough() ? single.burden() : Burden(),
                      -price.spare);
  });
  const bool is_one_enough = !singles.empty() && singles.front().price.is_enough();
  std::optional<PricedOffers> combination;
  if (!is_one_enough || singles.front().burden() > Burden::one_line) combination = combine(singles, pricer);

  std::vector<PricedOffers> chosen;
  for (const PricedOffers& single : singles) {
    const bool is_part =
        combination && std::ranges::any_of(combination->offers, [&](const Offer* offer) {
          return std::ranges::any_of(*single.ladder, [&](const Offer& rung) { return &rung == offer; });
        });
    const bool is_all_there_is = !is_one_enough && !combination && single.price.saves >= kSmallSegmentSize;
    if (single.price.is_enough() && single.burden() == Burden::more_devices && chosen.empty()) {
      if (auto pair = with_fewer_devices(single, singles, pricer)) chosen.push_back(*pair);
    }
    const bool is_worth_naming = single.burden() == Burden::other_method
                                     ? single.price.is_enough()
                                     : single.price.passes || is_part || is_all_there_is;
    if (single.price.saves > 0 && is_worth_naming) chosen.push_back(single);
  }
  if (combination) {
    // Two changes are more to ask than one, unless they cost nothing, or that one changes the job itself.
    const auto worse = std::ranges::find_if(chosen, [&](const PricedOffers& single) {
      const bool is_milder = combination->burden() < single.burden() &&
                             (combination->burden() == Burden::one_line || single.burden() >= Burden::doubt);
      return is_milder || !single.price.is_enough();
    });
    chosen.insert(worse, *combination);
  }
  return remedies_of(chosen);
}

std::vector<Remedy> choose_for_peak(const Offers& offers, const Pricer& pricer) {
  std::vector<PricedOffers> chosen;
  for (const Ladder& ladder : offers) {
    if (ladder.empty()) continue;
    const Price price = pricer.price({&ladder.front()});
    // One segment more or less depends on how ties fall.
    const uint64_t chance = price.is_of_reserved ? AllocatorSettings().large_segment_size : kSmallSegmentSize;
    if (price.passes && price.saves > chance) chosen.push_back({{&ladder.front()}, price});
  }
  // No amount is enough at a peak, so the smallest savings give way.
  std::ranges::stable_sort(chosen, {}, [](const PricedOffers& one) { return ~one.price.saves; });
  if (chosen.size() > kMaxRemedies) chosen.resize(kMaxRemedies);
  std::ranges::stable_sort(chosen, {}, &PricedOffers::burden);
  return remedies_of(chosen);
}

}  // namespace gpumemtrace
